---
# Patroni clusters. Copy this directory, then:
#   ansible-playbook -i inventories/patroni playbooks/rollout.yml --check --diff
#   ansible-playbook -i inventories/patroni playbooks/rollout.yml
# List every member of each cluster. Which hosts belong together, who leads, and the address, credentials and
# certificates of Patroni's API are read from the running servers. The groups are only for variables and --limit.
# docs/variables.md lists every variable.
pg_local_cache:
  children:
    orders:
      hosts:
        orders1.example.com:
        orders2.example.com:
        orders3.example.com:
      vars:
        # The only required variable.
        pg_local_cache_database: orders
        pg_local_cache_tables:
          - public.items

        # Hold clients at PgBouncer during the switchover, so that none of them sees an error.
        # Its target must follow the leader, as an HAProxy that checks Patroni's /primary does.
        # pg_local_cache_pgbouncer_host: pgbouncer.example.com
        # pg_local_cache_pgbouncer_port: 6432
        # pg_local_cache_pgbouncer_password: "{{ vault_pgbouncer_password }}"

    billing:
      hosts:
        billing1.example.com:
        billing2.example.com:
        billing3.example.com:
      vars:
        pg_local_cache_database: billing
        pg_local_cache_tables:
          - public.accounts

        # Restart this cluster before all others. By default that is the first in the inventory.
        # pg_local_cache_canary: true

        # The leader hands over to a replica before it restarts. This gives it the lead back afterwards,
        # and in_place restarts it as the leader.
        # pg_local_cache_patroni_leader_restart: switchover_and_back

  vars:
    # On every member, on top of shared_buffers. A change restarts each of them.
    pg_local_cache_memory_budget_mb: 512

    # How many clusters restart at once, after the canary.
    # pg_local_cache_batch_size: 5

    # Compile on another inventory host of the same platform, so that the members need no compiler.
    # pg_local_cache_build_host: builder.example.com

    # Only where Patroni's own configuration does not lead to its API.
    # pg_local_cache_patroni_url: "https://{{ inventory_hostname }}:8008"
    # pg_local_cache_patroni_ca_file: /etc/patroni/ca.pem
    # pg_local_cache_patroni_cert_file: /etc/patroni/client.pem
    # pg_local_cache_patroni_key_file: /etc/patroni/client.key
