---
- name: Advise on which tables to cache, and on the budget
  hosts: "{{ 'pg_local_cache' if groups.pg_local_cache | default([]) else 'localhost' }}"
  become: true
  gather_facts: false
  tasks:
    - name: Require hosts
      ansible.builtin.import_role:
        name: pg_local_cache.lifecycle.preflight
        tasks_from: require_hosts.yml

    - name: Advise
      ansible.builtin.import_role:
        name: pg_local_cache.lifecycle.advise
