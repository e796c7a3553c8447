---
# Whatever restarts this server next must not load a build that has failed elsewhere.
- name: Put back the build that the server runs
  pg_local_cache.lifecycle.install:
    server: "{{ preflight_declared.server }}"
    state: running
  when: "'restart' in preflight_steps"

- name: Switch off
  ansible.builtin.import_role:
    name: pg_local_cache.lifecycle.preflight
    tasks_from: switch_off.yml
    rolespec_validate: false

- name: Stop
  ansible.builtin.fail:
    msg: Stopped, because {{ fleet_round.orders[inventory_hostname].reason }}. Put that right, and run again.
