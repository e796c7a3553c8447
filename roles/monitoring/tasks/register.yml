---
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
  changed_when: monitoring_registration is changed and not monitoring_is_trial
