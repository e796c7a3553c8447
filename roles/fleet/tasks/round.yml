---
- name: Decide who goes next
  pg_local_cache.lifecycle.fleet:
    step: next
  run_once: true # noqa: run-once[task]
  register: fleet_round
  # Spare rounds are skipped, and so leave no orders.
  when: fleet_round_number == 0 or not fleet_round.is_over | default(true)

- name: Carry out the order
  ansible.builtin.include_tasks: "{{ fleet_round.orders[inventory_hostname].action }}.yml"
  when: inventory_hostname in fleet_round.orders | default({})
