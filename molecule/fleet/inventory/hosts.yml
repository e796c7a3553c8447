---
pg_local_cache:
  hosts:
    orders:
      cluster_name: orders
    billing:
      cluster_name: billing
      cluster_unit: billing-db.service
      pg_local_cache_pg_port: 5433
      pg_local_cache_memory_budget_mb: 48
  vars:
    ansible_host: production
    pg_local_cache_build_host: builder
    pg_local_cache_artifact_dir: "{{ molecule_ephemeral_directory }}/builds"
