---
# Fails where main.yml would refuse, and changes nothing. A Prometheus host that is down holds up no restart.
- name: Find out whether monitoring would be refused
  ansible.builtin.import_tasks: provide.yml
  check_mode: true
  ignore_unreachable: true
  vars:
    monitoring_is_trial: true
