---
- name: Roll out pg_local_cache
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
            preflight_goal: rollout

        - name: Carry out the plan
          when: not ansible_check_mode
          block:
            - name: Install
              ansible.builtin.import_role:
                name: pg_local_cache.lifecycle.install

            - name: Configure
              ansible.builtin.import_role:
                name: pg_local_cache.lifecycle.configure

            - name: Prepare RESP
              ansible.builtin.import_role:
                name: pg_local_cache.lifecycle.resp

            - name: Restart
              ansible.builtin.import_role:
                name: pg_local_cache.lifecycle.restart

            - name: Activate
              ansible.builtin.import_role:
                name: pg_local_cache.lifecycle.activate

            - name: Tables
              ansible.builtin.import_role:
                name: pg_local_cache.lifecycle.tables

            - name: Clean up after RESP
              ansible.builtin.import_role:
                name: pg_local_cache.lifecycle.resp
                tasks_from: cleanup.yml

            - name: Verify
              ansible.builtin.import_role:
                name: pg_local_cache.lifecycle.verify

      always:
        - name: Release
          ansible.builtin.import_role:
            name: pg_local_cache.lifecycle.preflight
            tasks_from: release.yml
