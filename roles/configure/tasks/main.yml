---
- name: Edit the configuration
  pg_local_cache.lifecycle.config:
    server: "{{ preflight_declared.server }}"
    settings: "{{ preflight_declared.variables.settings }}"
    cron: "{{ preflight_plan.preloads_cron }}"
    members: "{{ preflight_plan.members | default([]) }}"
    state: "{{ configure_state }}"
  register: configure_result
  when: "'configure' in preflight_steps"
