---
- name: Tables
  ansible.builtin.import_role:
    name: pg_local_cache.lifecycle.tables

- name: Verify
  ansible.builtin.import_role:
    name: pg_local_cache.lifecycle.verify
  vars:
    verify_setup: false
