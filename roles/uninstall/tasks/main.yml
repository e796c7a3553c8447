---
- name: Delete the files
  pg_local_cache.lifecycle.install:
    server: "{{ preflight_declared.server }}"
    state: absent
  register: uninstall_result
  when: "'uninstall' in preflight_steps"

- name: Summary
  ansible.builtin.debug:
    msg: "{{ restart_result.summary | default([]) + uninstall_result.summary | default(preflight_plan.notes) }}"
  when: preflight_steps | length > 0
