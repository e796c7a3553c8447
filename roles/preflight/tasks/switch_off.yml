---
- name: Turn the kill switch all the same
  pg_local_cache.lifecycle.config:
    server: "{{ preflight_declared.server }}"
    only: switch_off
  when: preflight_plan.switches_off | default(false)
