---
- name: Configure
  ansible.builtin.import_role:
    name: pg_local_cache.lifecycle.configure
  vars:
    configure_state: "{{ 'absent' if preflight_plan.goal == 'rollback' else 'present' }}"

- name: Restart
  ansible.builtin.import_role:
    name: pg_local_cache.lifecycle.restart
  vars:
    restart_order: "{{ fleet_round.orders[inventory_hostname] }}"
    restart_throttle: 0
