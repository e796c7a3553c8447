---
- name: Switch off
  ansible.builtin.import_tasks: switch_off.yml

- name: Refuse
  ansible.builtin.fail:
    msg: "{{ preflight_fleet.refusals[inventory_hostname] }}"
  register: preflight_refusal
