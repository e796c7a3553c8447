---
# A restart or the kill switch can bring damage to light, so tables are looked at again after any step.
- name: Bring the tables into line
  when: preflight_steps | length > 0 and not preflight_plan.pending_restart
  block:
    - name: Attach and detach tables
      pg_local_cache.lifecycle.table:
        server: "{{ preflight_declared.server }}"
        tables: "{{ preflight_declared.variables.tables }}"
        exclusive: "{{ preflight_declared.variables.tables_exclusive }}"
        lock_timeout_ms: "{{ preflight_declared.variables.table_lock_timeout_ms }}"
        retry_seconds: "{{ preflight_declared.variables.table_retry_seconds }}"
      register: tables_result

    - name: Repair tables that are not served
      pg_local_cache.lifecycle.reconcile:
        server: "{{ preflight_declared.server }}"
        lock_timeout_ms: "{{ preflight_declared.variables.table_lock_timeout_ms }}"
        retry_seconds: "{{ preflight_declared.variables.table_retry_seconds }}"
