---
- name: Create, change and drop key-value stores
  pg_local_cache.lifecycle.kv_stores:
    server: "{{ preflight_declared.server }}"
    stores: "{{ preflight_declared.variables.kv_stores }}"
    lock_timeout_ms: "{{ preflight_declared.variables.table_lock_timeout_ms }}"
    retry_seconds: "{{ preflight_declared.variables.table_retry_seconds }}"
  register: kv_stores_result
