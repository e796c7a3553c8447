---
- name: Read the token that clients use
  ansible.builtin.slurp:
    src: "{{ hostvars[resp_source].preflight_plan.token_file }}"
  vars:
    resp_source: "{{ preflight_fleet.token_sources[inventory_hostname] }}"
  delegate_to: "{{ resp_source }}"
  register: resp_shared
  no_log: true

- name: Write the same token here
  pg_local_cache.lifecycle.resp:
    server: "{{ preflight_declared.server }}"
    settings: "{{ resp_settings }}"
    token: "{{ resp_shared.content | b64decode | trim }}"
