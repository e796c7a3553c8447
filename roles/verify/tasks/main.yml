---
- name: Verify on the running server
  pg_local_cache.lifecycle.health:
    server: "{{ preflight_declared.server }}"
    build: "{{ preflight_declared.build if verify_setup else omit }}"
    settings: "{{ preflight_declared.variables.settings }}"
    tables: "{{ preflight_declared.variables.tables }}"
    exclusive: "{{ preflight_declared.variables.tables_exclusive }}"
  register: verify_result
  when: preflight_plan.pending_restart | length == 0

- name: Summary
  ansible.builtin.debug:
    msg: "{{ restart_result.summary | default([]) + verify_result.summary | default(preflight_plan.notes) }}"
