---
- name: Take the targets from Prometheus
  pg_local_cache.lifecycle.prometheus:
    config: "{{ item.config }}"
    instance: "{{ item.instance }}"
    state_dir: "{{ preflight_declared.server.state_dir }}"
    state: absent
    uninstall: "{{ monitoring_uninstall }}"
  delegate_to: "{{ item.host }}"
  loop: "{{ monitoring_exporters.former }}"
  # Trouble on the monitoring host must not hold up a rollback. The next run tries again.
  ignore_unreachable: true
  ignore_errors: true
  register: monitoring_left

- name: Forget each Prometheus that was left
  pg_local_cache.lifecycle.exporters:
    server: "{{ preflight_declared.server }}"
    state: left
    # One that is no longer in the inventory is not tried again.
    left: >-
      {{ monitoring_left.results | selectattr('changes', 'defined') | map(attribute='item')
         | union(monitoring_exporters.former | rejectattr('host', 'in', groups.all)) }}
