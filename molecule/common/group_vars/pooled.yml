---
pg_local_cache_pgbouncer_port: 6432
pg_local_cache_pgbouncer_user: operator
pg_local_cache_pgbouncer_password: never-to-be-shown
