---
- name: Monitor pg_local_cache
  hosts: pg_local_cache
  become: true
  gather_facts: false
  tasks:
    - name: Work under the run lock
      block:
        - name: Read the inventory
          pg_local_cache.lifecycle.declaration:
          register: preflight_declared

        - name: Take the run lock
          pg_local_cache.lifecycle.lock:
            server: "{{ preflight_declared.server }}"
          register: preflight_lock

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
