---
# Whatever goes wrong with a host is told in the report, so none fails before that is out.
- name: Examine each host
  ignore_errors: true  # noqa: ignore-errors
  ignore_unreachable: true
  block:
    - name: Read the inventory
      pg_local_cache.lifecycle.declaration:
      register: health_declared
      failed_when: false

    - name: Examine the server
      pg_local_cache.lifecycle.health:
        server: "{{ health_declared.server }}"
        build: "{{ health_declared.build }}"
        settings: "{{ health_declared.variables.settings }}"
        tables: "{{ health_declared.variables.tables }}"
        exclusive: "{{ health_declared.variables.tables_exclusive }}"
        stores: "{{ health_declared.variables.kv_stores }}"
        report: true
        verify: "{{ health_declared.variables.health_verify }}"
      register: health_result
      failed_when: false
      when: health_declared.variables is defined

- name: Report
  pg_local_cache.lifecycle.health_report:
    registered: [health_declared, health_result]
    json_file: "{{ pg_local_cache_health_json | default(omit) }}"
  register: health_fleet
  run_once: true  # noqa: run-once[task]

- name: Fail where the cache does not serve as declared
  ansible.builtin.fail:
    msg: "{{ health_fleet.unhealthy[inventory_hostname] }}"
  when: inventory_hostname in health_fleet.unhealthy
