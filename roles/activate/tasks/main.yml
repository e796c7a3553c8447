---
- name: Create, update or drop the extension
  pg_local_cache.lifecycle.extension:
    server: "{{ preflight_declared.server }}"
    state: "{{ activate_state }}"
    lock_timeout_ms: "{{ preflight_declared.variables.table_lock_timeout_ms }}"
    retry_seconds: "{{ preflight_declared.variables.table_retry_seconds }}"
  register: activate_result
  when: "'extension' in preflight_steps"
