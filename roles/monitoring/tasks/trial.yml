---
# For a rollout, after its preflight. The kill switch waits for nothing, not even a Prometheus that is down.
- name: Find out before the restart whether monitoring would be refused
  ansible.builtin.import_tasks: provide.yml
  check_mode: true
  vars:
    monitoring_is_trial: true
  when: not preflight_plan.switches_off
