---
# Nothing here says which two belong together, and their order is the wrong one for a restart.
pg_local_cache:
  hosts:
    primary:
    unrelated:
      pg_local_cache_canary: true
    standby:
  vars:
    pg_local_cache_build_host: unrelated
    pg_local_cache_artifact_dir: "{{ molecule_ephemeral_directory }}/builds"
    # Its workers raise max_worker_processes, which a standby must have before its primary.
    pg_local_cache_resp_enabled: true
    pg_local_cache_resp_workers: 1
    pg_local_cache_resp_max_clients: 8
