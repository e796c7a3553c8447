---
- name: Check that pg_local_cache serves as declared
  hosts: "{{ 'pg_local_cache' if groups.pg_local_cache | default([]) else 'localhost' }}"
  become: true
  gather_facts: false
  # The report waits for every host.
  strategy: linear
  tasks:
    - name: Require hosts
      ansible.builtin.import_role:
        name: pg_local_cache.lifecycle.preflight
        tasks_from: require_hosts.yml

    - name: Health
      ansible.builtin.import_role:
        name: pg_local_cache.lifecycle.health
        rolespec_validate: false
