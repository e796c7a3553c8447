---
- name: Clean up after RESP
  ansible.builtin.import_role:
    name: pg_local_cache.lifecycle.resp
    tasks_from: cleanup.yml
  vars:
    resp_settings: {}

- name: Uninstall
  ansible.builtin.import_role:
    name: pg_local_cache.lifecycle.uninstall
