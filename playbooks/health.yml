---
- name: Check that pg_local_cache serves as declared
  # With no hosts Ansible would succeed, and a gate must not pass on the wrong inventory.
  hosts: "{{ 'pg_local_cache' if groups.pg_local_cache | default([]) else 'localhost' }}"
  become: true
  gather_facts: false
  # The report waits for every host.
  strategy: linear
  tasks:
    - name: Refuse an inventory without hosts
      ansible.builtin.fail:
        msg: The inventory has no hosts in the group pg_local_cache. Check the -i option and the group's name.
      when: not groups.pg_local_cache | default([])

    - name: Health
      ansible.builtin.import_role:
        name: pg_local_cache.lifecycle.health
        rolespec_validate: false
