---
- name: Monitor pg_local_cache
  hosts: "{{ 'pg_local_cache' if groups.pg_local_cache | default([]) else 'localhost' }}"
  become: true
  gather_facts: false
  tasks:
    - name: Require hosts
      ansible.builtin.import_role:
        name: pg_local_cache.lifecycle.preflight
        tasks_from: require_hosts.yml

    - name: Work under the run lock
      block:
        - name: Begin
          ansible.builtin.import_role:
            name: pg_local_cache.lifecycle.preflight
            tasks_from: begin.yml
            rolespec_validate: false

        - name: Refuse an unknown state
          ansible.builtin.fail:
            msg: monitoring_state is {{ monitoring_state }}. Give present or absent.
          when: monitoring_state not in ["present", "absent"]

        - name: Set up monitoring
          ansible.builtin.import_role:
            name: pg_local_cache.lifecycle.monitoring
            rolespec_validate: false
          when: monitoring_state != "absent"

        - name: Remove monitoring
          ansible.builtin.import_role:
            name: pg_local_cache.lifecycle.monitoring
            tasks_from: remove.yml
            rolespec_validate: false
          when: monitoring_state == "absent"

      always:
        - name: Release
          ansible.builtin.import_role:
            name: pg_local_cache.lifecycle.preflight
            tasks_from: release.yml
