---
argument_specs:
  main:
    short_description: Read the inventory, observe the server and plan the run
    description:
      - Checks the variables that are declared here and in the other roles' specs, and fills in their defaults.
    options:
      pg_local_cache_database:
        type: str
        required: true
        description: The database whose tables are cached. A change restarts the server.
      pg_local_cache_tables:
        type: list
        elements: raw
        default: []
        description: >-
          The tables to cache. Each is a name as SQL spells it, or a mapping with C(name) and any of
          C(state), C(writable), C(namespace) and C(expiry_column).
      pg_local_cache_tables_exclusive:
        type: bool
        default: false
        description: Also detach every attached table that is not listed.
      pg_local_cache_table_lock_timeout_ms:
        type: int
        default: 100
        description: The longest that attaching or detaching makes a table's other users queue behind it.
      pg_local_cache_table_retry_seconds:
        type: int
        default: 60
        description: How long to keep trying for the locks of busy tables.

      pg_local_cache_enabled:
        type: bool
        description: The kill switch. When false, every read goes to the table.
      pg_local_cache_sql_cache:
        type: bool
        description: Whether sessions start with ordinary queries using the cache.
      pg_local_cache_memory_budget_mb:
        type: int
        description: All the memory that the extension may take, in MiB.
      pg_local_cache_cache_entries:
        type: int
        description: A cap on cached rows. With 0 the budget alone decides.
      pg_local_cache_relation_states:
        type: int
        description: How many tables can be attached.
      pg_local_cache_max_dirty_keys:
        type: int
        description: Keys remembered per transaction before it invalidates the whole table.

      pg_local_cache_resp_enabled:
        type: bool
        default: false
        description: Serve Redis clients. A change restarts the server.
      pg_local_cache_resp_port:
        type: int
        default: 6380
        description: The TCP port. Each cluster on a host needs its own. A change restarts the server.
      pg_local_cache_resp_bind_address:
        type: str
        description: The IPv4 or IPv6 address to listen on.
      pg_local_cache_resp_allow_remote:
        type: bool
        default: false
        description: Accept a bind address beyond loopback, although the endpoint has no TLS.
      pg_local_cache_resp_token:
        type: str
        no_log: true
        description: >-
          What clients authenticate with: 16 to 1,024 ASCII characters without spaces. A change needs no restart.
          By default each cluster keeps the token it has, or generates one.
      pg_local_cache_resp_role:
        type: str
        description: The role that the workers run as. It is created if it does not exist.
      pg_local_cache_resp_workers:
        type: int
        description: Worker processes. C(max_worker_processes) is raised by as many.
      pg_local_cache_resp_max_clients:
        type: int
        description: Connections to all workers together.
      pg_local_cache_resp_max_clients_per_worker:
        type: int
        description: Connections to one worker.
      pg_local_cache_resp_idle_timeout_ms:
        type: int
        description: How long a client may be silent.
      pg_local_cache_resp_statement_timeout_ms:
        type: int
        description: How long a command may run.
      pg_local_cache_resp_lock_timeout_ms:
        type: int
        description: How long a command may wait for a lock.
      pg_local_cache_resp_singleflight_wait_ms:
        type: int
        description: How long a C(GET) waits for another worker that is reading the same key.
      pg_local_cache_resp_max_pipeline_commands:
        type: int
        description: Commands of one client before the others get a turn.

      pg_local_cache_restart:
        type: bool
        default: true
        description: When false, a run stages everything and reports the pending restart. A later run finishes.
      pg_local_cache_long_transaction_seconds:
        type: int
        default: 5
        description: A transaction that has been open this long delays the restart.
      pg_local_cache_drain_timeout_seconds:
        type: int
        default: 60
        description: How long the restart waits for long transactions and running backups.
      pg_local_cache_interrupt_transactions:
        type: bool
        default: false
        description: Restart even if that wait runs out. Otherwise the run fails, and the server keeps running.
      pg_local_cache_start_timeout_seconds:
        type: int
        default: 300
        description: How long the restarted server may take to accept connections.

      pg_local_cache_allow_pending_changes:
        type: bool
        default: false
        description: Restart although that also puts someone else's configuration changes into force.
      pg_local_cache_allow_standbys:
        type: bool
        default: false
        description: >-
          Go on although a primary has physical standbys that are not in the play. It is your word that they
          have been rolled out to.
      pg_local_cache_allow_low_memory:
        type: bool
        default: false
        description: Go on although the budget exceeds free memory, the cgroup's headroom or the free huge pages.

      pg_local_cache_pgbouncer_port:
        type: int
        description: When set, the PgBouncer on this port is paused around the restart.
      pg_local_cache_pgbouncer_host:
        type: str
        description: PgBouncer's socket directory or address, as the server sees it. By default the server's socket directory.
      pg_local_cache_pgbouncer_user:
        type: str
        default: pgbouncer
        description: A user of PgBouncer's admin console.
      pg_local_cache_pgbouncer_password:
        type: str
        description: That user's password. None is needed over a socket when PgBouncer runs under the server's account.
      pg_local_cache_pgbouncer_databases:
        type: list
        elements: str
        default: []
        description: The PgBouncer databases to pause. By default all of them.
      pg_local_cache_pgbouncer_timeout_seconds:
        type: int
        default: 10
        description: How long PAUSE may take. After that PgBouncer is resumed and the server is not restarted.

      pg_local_cache_pg_port:
        type: int
        default: 5432
        description: The server's port.
      pg_local_cache_pg_socket_dir:
        type: str
        default: /var/run/postgresql
        description: The directory of the server's Unix socket.
      pg_local_cache_pg_user:
        type: str
        default: postgres
        description: >-
          A database superuser. Connections come from the server's own account, so peer authentication works,
          and so does a password in that account's C(~/.pgpass).
      pg_local_cache_pg_config:
        type: str
        description: The C(pg_config) to build with. By default the one beside the running server's programs.
      pg_local_cache_service_manager:
        type: str
        default: auto
        choices: [auto, systemd, pg_ctl]
        description: What restarts a server that Patroni does not manage.
      pg_local_cache_systemd_unit:
        type: str
        description: The server's unit. By default the unit whose main process is the postmaster.

      pg_local_cache_install_packages:
        type: bool
        default: true
        description: Install psycopg, a compiler and the server's headers with apt where they are missing.
      pg_local_cache_build_host:
        type: str
        description: >-
          An inventory host of the same platform that compiles in this host's place, once for all hosts that
          share a platform and major version. By default each host compiles for itself.
      pg_local_cache_artifact_dir:
        type: str
        description: >-
          A directory on the controller that keeps builds and their checksums between runs.
          A build that is already there is not compiled again.
      pg_local_cache_source_dir:
        type: str
        description: The extension's source on the controller. By default the collection's C(extension) directory.

      pg_local_cache_state_dir:
        type: str
        description: >-
          Where the host keeps its run lock, its state and replaced libraries. Clusters on one host must agree on it.
          By default C(/var/lib/pg_local_cache) for root, and C(~/.local/state/pg_local_cache) for other accounts.
      pg_local_cache_run_lease_seconds:
        type: int
        default: 300
        description: How long a silent run from another controller keeps the run lock.
