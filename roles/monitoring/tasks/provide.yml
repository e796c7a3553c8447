---
- name: Refuse a Prometheus host that is not in the inventory
  ansible.builtin.fail:
    msg: >-
      pg_local_cache_prometheus_host is {{ preflight_declared.variables.prometheus_host }}, and the inventory
      has no host of that name. Add it, or correct the name.
  when: preflight_declared.variables.prometheus_host not in [none] + groups.all

- name: Refuse to install Prometheus on no host
  ansible.builtin.fail:
    msg: pg_local_cache_prometheus_install is set. Name the host for it in pg_local_cache_prometheus_host.
  when: preflight_declared.variables.prometheus_install and not preflight_declared.variables.prometheus_host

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
  changed_when: monitoring_exporters is changed and not monitoring_is_trial

- name: Register with Prometheus
  ansible.builtin.import_tasks: register.yml
