---
- name: Advise on which tables to cache, and on the budget
  hosts: pg_local_cache
  become: true
  gather_facts: false
  tasks:
    - name: Advise
      ansible.builtin.import_role:
        name: pg_local_cache.lifecycle.advise
