---
- name: Bring the database into line
  ansible.builtin.include_tasks: activate.yml
  when: preflight_steps | length > 0

- name: Verify
  ansible.builtin.import_role:
    name: pg_local_cache.lifecycle.verify
