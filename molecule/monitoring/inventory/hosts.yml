---
pg_local_cache:
  hosts:
    primary:
      cluster_name: primary
    standby:
      cluster_name: standby
      pg_local_cache_pg_port: 5433
      pg_local_cache_resp_port: 6381
      pg_local_cache_exporter_port: 19189
  vars:
    ansible_host: database
    pg_local_cache_kv_stores: [public.sessions]
    pg_local_cache_resp_enabled: true
    pg_local_cache_resp_workers: 1
    pg_local_cache_resp_token: a-token-never-to-be-shown
