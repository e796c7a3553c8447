---
- name: Restart PostgreSQL
  pg_local_cache.lifecycle.restart:
    server: "{{ preflight_declared.server }}"
    only: "{{ 'finish' if restart_only_finish else omit }}"
    long_transaction_seconds: "{{ preflight_declared.variables.long_transaction_seconds }}"
    drain_timeout_seconds: "{{ preflight_declared.variables.drain_timeout_seconds }}"
    interrupt_transactions: "{{ preflight_declared.variables.interrupt_transactions }}"
    start_timeout_seconds: "{{ preflight_declared.variables.start_timeout_seconds }}"
    leader_restart: "{{ preflight_declared.variables.patroni_leader_restart }}"
    members: "{{ preflight_plan.members | default([]) }}"
    members_restarted: "{{ restart_order.restarted }}"
    members_waiting: "{{ restart_order.waiting }}"
    pgbouncer: "{{ restart_pgbouncer }}"
  throttle: "{{ restart_throttle }}"
  register: restart_result
  when: restart_only_finish or 'restart' in preflight_steps
