---
- name: Provide monitoring
  ansible.builtin.import_tasks: provide.yml

- name: Leave a Prometheus that is no longer declared
  ansible.builtin.include_tasks: "{{ monitoring_file }}"
  # The old one may be the new one by another name, and have lost the targets just written.
  loop: [leave.yml, register.yml]
  loop_control:
    loop_var: monitoring_file
  vars:
    monitoring_uninstall: false
  when: monitoring_exporters.former | length > 0
