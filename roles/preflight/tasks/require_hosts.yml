---
# A play without hosts succeeds. So with an empty group each playbook runs on localhost, as far as this task.
- name: Refuse an inventory without hosts
  ansible.builtin.fail:
    msg: The inventory has no hosts in the group pg_local_cache. Check the -i option and the group's name.
  when: not groups.pg_local_cache | default([])
