---
restart_pgbouncer:
  port: "{{ preflight_declared.variables.pgbouncer_port or omit }}"
  host: "{{ preflight_declared.variables.pgbouncer_host }}"
  user: "{{ preflight_declared.variables.pgbouncer_user }}"
  password: "{{ pg_local_cache_pgbouncer_password | default(omit) }}"
  databases: "{{ preflight_declared.variables.pgbouncer_databases }}"
  timeout_seconds: "{{ preflight_declared.variables.pgbouncer_timeout_seconds }}"
