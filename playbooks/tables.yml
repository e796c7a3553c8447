---
- name: Attach, detach and repair pg_local_cache's tables
  hosts: "{{ 'pg_local_cache' if groups.pg_local_cache | default([]) else 'localhost' }}"
  become: true
  gather_facts: false
  # The members of a cluster wait for each other.
  strategy: linear
  tasks:
    - name: Require hosts
      ansible.builtin.import_role:
        name: pg_local_cache.lifecycle.preflight
        tasks_from: require_hosts.yml

    - name: Work under the run lock
      block:
        - name: Preflight
          ansible.builtin.import_role:
            name: pg_local_cache.lifecycle.preflight
            # Its first task does this, and also knows ranges and misspelled names.
            rolespec_validate: false
          vars:
            preflight_goal: tables

        - name: Carry out the plan
          ansible.builtin.import_role:
            name: pg_local_cache.lifecycle.fleet
            rolespec_validate: false
          when: not ansible_check_mode

      always:
        - name: Release
          ansible.builtin.import_role:
            name: pg_local_cache.lifecycle.preflight
            tasks_from: release.yml
