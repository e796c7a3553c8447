---
- name: Release the run lock
  pg_local_cache.lifecycle.lock:
    server: "{{ preflight_declared.server }}"
    state: absent
  when: preflight_lock is defined and preflight_lock is succeeded

- name: Report on every host
  pg_local_cache.lifecycle.fleet:
    step: report
  run_once: true # noqa: run-once[task]
