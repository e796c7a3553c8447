---
- name: Install
  ansible.builtin.import_role:
    name: pg_local_cache.lifecycle.install

- name: Prepare RESP
  ansible.builtin.import_role:
    name: pg_local_cache.lifecycle.resp
