---
- name: Provide the RESP role and token
  pg_local_cache.lifecycle.resp:
    server: "{{ preflight_declared.server }}"
    settings: "{{ resp_settings }}"
    token: "{{ pg_local_cache_resp_token | default(omit) }}"
  when: "'resp' in preflight_steps"
  register: resp_result

- name: Share a generated token within the cluster
  ansible.builtin.include_tasks: share.yml
  when: inventory_hostname in preflight_fleet.token_sources
