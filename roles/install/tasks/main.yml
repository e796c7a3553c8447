---
- name: Get pg_cron
  ansible.builtin.import_tasks: packages.yml
  vars:
    install_packages: "{{ preflight_plan.packages }}"
  when: "'packages' in preflight_steps"

- name: Build and install
  ansible.builtin.include_tasks: install.yml
  when: "'install' in preflight_steps"

- name: Rehearse the settings
  pg_local_cache.lifecycle.config:
    server: "{{ preflight_declared.server }}"
    settings: "{{ preflight_declared.variables.settings }}"
    cron: "{{ preflight_plan.preloads_cron }}"
    only: rehearse
  register: install_rehearsal
  when: "'rehearse' in preflight_steps"
