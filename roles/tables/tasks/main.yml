---
- name: Bring the tables into line
  when: preflight_plan.reaches_tables and preflight_plan.steps | length > 0
  block:
    - name: Attach and detach tables
      pg_local_cache.lifecycle.table:
        server: "{{ preflight_declared.server }}"
        tables: "{{ preflight_declared.variables.tables }}"
        exclusive: "{{ preflight_declared.variables.tables_exclusive }}"
        lock_timeout_ms: "{{ preflight_declared.variables.table_lock_timeout_ms }}"
        retry_seconds: "{{ preflight_declared.variables.table_retry_seconds }}"

    - name: Repair tables that are not served
      pg_local_cache.lifecycle.reconcile:
        server: "{{ preflight_declared.server }}"
        lock_timeout_ms: "{{ preflight_declared.variables.table_lock_timeout_ms }}"
        retry_seconds: "{{ preflight_declared.variables.table_retry_seconds }}"
