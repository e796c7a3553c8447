---
- name: Restart PostgreSQL
  pg_local_cache.lifecycle.restart:
    server: "{{ preflight_declared.server }}"
    only_finish: "{{ restart_only_finish }}"
    long_transaction_seconds: "{{ preflight_declared.variables.long_transaction_seconds }}"
    drain_timeout_seconds: "{{ preflight_declared.variables.drain_timeout_seconds }}"
    interrupt_transactions: "{{ preflight_declared.variables.interrupt_transactions }}"
    start_timeout_seconds: "{{ preflight_declared.variables.start_timeout_seconds }}"
    leader_restart: "{{ preflight_declared.variables.patroni_leader_restart }}"
    members: "{{ preflight_plan.members | default([]) }}"
    members_restarted: "{{ restart_order.restarted }}"
    members_waiting: "{{ restart_order.waiting }}"
    pgbouncer:
      port: "{{ preflight_declared.variables.pgbouncer_port or omit }}"
      host: "{{ preflight_declared.variables.pgbouncer_host }}"
      user: "{{ preflight_declared.variables.pgbouncer_user }}"
      password: "{{ pg_local_cache_pgbouncer_password | default(omit) }}"
      databases: "{{ preflight_declared.variables.pgbouncer_databases }}"
      timeout_seconds: "{{ preflight_declared.variables.pgbouncer_timeout_seconds }}"
  throttle: "{{ restart_throttle }}"
  register: restart_result
  when: restart_only_finish or 'restart' in preflight_steps
