---
- name: Find out whether PgBouncer can be paused
  pg_local_cache.lifecycle.restart:
    server: "{{ preflight_declared.server }}"
    only: try_pgbouncer
    pgbouncer: "{{ restart_pgbouncer }}"
