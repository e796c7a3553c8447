---
- name: Provide the RESP role and token
  pg_local_cache.lifecycle.resp:
    server: "{{ preflight_declared.server }}"
    settings: "{{ resp_settings }}"
    token: "{{ pg_local_cache_resp_token | default(omit) }}"
  when: "'resp' in preflight_plan.steps"
