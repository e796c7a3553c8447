---
- name: Activate
  ansible.builtin.import_role:
    name: pg_local_cache.lifecycle.activate

- name: Stores
  ansible.builtin.import_role:
    name: pg_local_cache.lifecycle.kv_stores
    rolespec_validate: false
  when: "'kv_stores' in preflight_steps"

- name: Tables
  ansible.builtin.import_role:
    name: pg_local_cache.lifecycle.tables

- name: Clean up after RESP
  ansible.builtin.import_role:
    name: pg_local_cache.lifecycle.resp
    tasks_from: cleanup.yml
