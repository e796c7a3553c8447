---
- name: Build and install
  ansible.builtin.include_tasks: install.yml
  when: "'install' in preflight_plan.steps"
