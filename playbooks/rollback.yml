---
- name: Roll back pg_local_cache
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
            preflight_goal: rollback

        - name: Carry out the plan
          when: not ansible_check_mode
          block:
            - name: Deactivate
              ansible.builtin.import_role:
                name: pg_local_cache.lifecycle.activate
              vars:
                activate_state: absent

            - name: Unconfigure
              ansible.builtin.import_role:
                name: pg_local_cache.lifecycle.configure
              vars:
                configure_state: absent

            - name: Restart
              ansible.builtin.import_role:
                name: pg_local_cache.lifecycle.restart

            - name: Clean up after RESP
              ansible.builtin.import_role:
                name: pg_local_cache.lifecycle.resp
                tasks_from: cleanup.yml
              vars:
                resp_settings: {}

            - name: Uninstall
              ansible.builtin.import_role:
                name: pg_local_cache.lifecycle.uninstall

      always:
        - name: Release
          ansible.builtin.import_role:
            name: pg_local_cache.lifecycle.preflight
            tasks_from: release.yml
