---
- name: Remove what RESP no longer needs
  pg_local_cache.lifecycle.resp:
    server: "{{ preflight_declared.server }}"
    settings: "{{ resp_settings }}"
    state: absent
  when: "'resp_cleanup' in preflight_steps"
