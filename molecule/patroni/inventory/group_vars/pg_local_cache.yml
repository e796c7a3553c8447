---
pg_local_cache_database: app
pg_local_cache_memory_budget_mb: 48
pg_local_cache_tables:
  - {name: public.items, writable: true}
  - public.counter
pg_local_cache_kv_stores:
  - {name: public.sessions, kind: table}
pg_local_cache_monitoring: true

pg_local_cache_build_host: "{{ members | first }}"
pg_local_cache_artifact_dir: /run/guests/builds

pg_local_cache_pgbouncer_host: "{{ members | first }}"
# As in common/group_vars, which the play that sets up PgBouncer reads.
pg_local_cache_pgbouncer_port: 6432
pg_local_cache_pgbouncer_user: operator
pg_local_cache_pgbouncer_password: never-to-be-shown

pg_local_cache_resp_enabled: true
pg_local_cache_resp_workers: 1
pg_local_cache_resp_max_clients: 8
# The tests' clients are on the controller.
pg_local_cache_resp_bind_address: "0.0.0.0"
pg_local_cache_resp_allow_remote: true

# For prepare.yml and the tests. The playbooks have to find all this out for themselves.
members: "{{ groups[cluster_name] }}"
pooled_port: 5000
patroni_api_user: operator
patroni_api_password: api-never-to-be-shown
patroni_sql_password: sql-never-to-be-shown
tls_directory: /run/guests/tls
