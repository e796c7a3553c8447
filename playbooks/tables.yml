---
- name: Attach, detach and repair pg_local_cache's tables
  hosts: pg_local_cache
  become: true
  gather_facts: false
  tasks:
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
          when: not ansible_check_mode
          block:
            - name: Tables
              ansible.builtin.import_role:
                name: pg_local_cache.lifecycle.tables

            - name: Verify
              ansible.builtin.import_role:
                name: pg_local_cache.lifecycle.verify
              vars:
                verify_setup: false

      always:
        - name: Release
          ansible.builtin.import_role:
            name: pg_local_cache.lifecycle.preflight
            tasks_from: release.yml
