---
# Works from what the host remembers, since the inventory may no longer mention monitoring.
- name: Remove the exporters
  pg_local_cache.lifecycle.exporters:
    server: "{{ preflight_declared.server }}"
    state: absent
  register: monitoring_exporters

- name: Leave Prometheus
  ansible.builtin.include_tasks: leave.yml
  vars:
    monitoring_uninstall: true
  when: monitoring_exporters.former | length > 0
