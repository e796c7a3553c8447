---
- name: Refuse a Prometheus host that is not in the inventory
  ansible.builtin.fail:
    msg: >-
      pg_local_cache_prometheus_host is {{ preflight_declared.variables.prometheus_host }}, and the inventory
      has no host of that name. Add it, or correct the name.
  when: preflight_declared.variables.prometheus_host not in [none] + groups.all

- name: Run the exporters
  pg_local_cache.lifecycle.exporters:
    server: "{{ preflight_declared.server }}"
    address: "{{ preflight_declared.variables.exporter_address }}"
    port: "{{ preflight_declared.variables.exporter_port }}"
    install_packages: "{{ preflight_declared.variables.install_packages }}"
    prometheus: "{{ monitoring_prometheus if preflight_declared.variables.prometheus_host else omit }}"
  vars:
    monitoring_prometheus:
      host: "{{ preflight_declared.variables.prometheus_host }}"
      config: "{{ preflight_declared.variables.prometheus_config }}"
      instance: "{{ inventory_hostname }}"
  register: monitoring_exporters

- name: Leave a Prometheus that is no longer declared
  ansible.builtin.include_tasks: leave.yml
  vars:
    monitoring_uninstall: false
  when: monitoring_exporters.former | length > 0

- name: Give Prometheus the targets and rules
  pg_local_cache.lifecycle.prometheus:
    config: "{{ preflight_declared.variables.prometheus_config }}"
    instance: "{{ inventory_hostname }}"
    state_dir: "{{ preflight_declared.server.state_dir }}"
    exporters:
      address: "{{ preflight_declared.variables.exporter_address }}"
      port: "{{ preflight_declared.variables.exporter_port }}"
      host: "{{ hostvars[inventory_hostname].ansible_host | default(inventory_hostname) }}"
      network: "{{ monitoring_exporters.network }}"
    install: "{{ preflight_declared.variables.prometheus_install }}"
    rules: "{{ lookup('ansible.builtin.file', 'rules.yml', rstrip=false) }}"
    after_seconds: "{{ preflight_declared.variables.alert_after_seconds }}"
    memory_percent: "{{ preflight_declared.variables.alert_memory_percent }}"
    runbook_url: "{{ preflight_declared.variables.alert_runbook_url }}"
    dashboard: "{{ lookup('ansible.builtin.file', 'grafana/dashboard.json', rstrip=false) }}"
    provisioning: "{{ lookup('ansible.builtin.file', 'grafana/provisioning.yml', rstrip=false) }}"
  delegate_to: "{{ preflight_declared.variables.prometheus_host or inventory_hostname }}"
  when: preflight_declared.variables.prometheus_host is truthy
  register: monitoring_registration
