---
- name: Build and install
  ansible.builtin.include_tasks: install.yml
  when: "'install' in preflight_steps"

- name: Rehearse the settings
  pg_local_cache.lifecycle.config:
    server: "{{ preflight_declared.server }}"
    settings: "{{ preflight_declared.variables.settings }}"
    only_rehearse: true
  register: install_rehearsal
  when: "'rehearse' in preflight_steps"
