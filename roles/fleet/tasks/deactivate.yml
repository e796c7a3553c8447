---
- name: Deactivate
  ansible.builtin.import_role:
    name: pg_local_cache.lifecycle.activate
  vars:
    activate_state: absent
