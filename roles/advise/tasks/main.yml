---
- name: Read the inventory
  pg_local_cache.lifecycle.declaration:
  register: advise_declared

- name: Weigh the tables
  pg_local_cache.lifecycle.advise:
    server: "{{ advise_declared.server }}"
    settings: "{{ advise_declared.variables.settings }}"
    tables: "{{ advise_declared.variables.tables }}"
    stores: "{{ advise_declared.variables.kv_stores }}"
  register: advise_result
