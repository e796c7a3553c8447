---
# A server that systemd or pg_ctl runs. Copy this directory, then:
#   ansible-playbook -i inventories/standalone playbooks/rollout.yml --check --diff
#   ansible-playbook -i inventories/standalone playbooks/rollout.yml
# docs/variables.md lists every variable.
pg_local_cache:
  hosts:
    db1.example.com:
    # A second cluster on the same machine is a second inventory host.
    # db1-reporting:
    #   ansible_host: db1.example.com
    #   pg_local_cache_pg_port: 5433
  vars:
    # The only required variable.
    pg_local_cache_database: app

    # Taken on top of shared_buffers. A change restarts the server.
    pg_local_cache_memory_budget_mb: 512

    pg_local_cache_tables:
      - public.items
      # Names are spelled as in SQL.
      - sales."Order Lines"
      # Removing a line leaves the table attached; this detaches it.
      - name: public.old
        state: absent

    # Stage everything now, and restart in a maintenance window.
    # pg_local_cache_restart: false

    # Hold clients at PgBouncer during the restart, so that none of them sees an error.
    # pg_local_cache_pgbouncer_port: 6432

    # Compile on another inventory host of the same platform, so that this one needs no compiler.
    # pg_local_cache_build_host: builder.example.com

    # Serve Redis clients on 127.0.0.1, port 6380. Without a token, the host generates one.
    # pg_local_cache_resp_enabled: true
    # pg_local_cache_resp_token: "{{ vault_resp_token }}"

    # The kill switch. It needs no restart.
    # pg_local_cache_enabled: false
