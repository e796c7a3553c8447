---
argument_specs:
  main:
    short_description: Patroni and fleets
    description: Carries out the plans of all hosts, cluster by cluster and member by member.
    options:
      pg_local_cache_canary:
        type: bool
        default: false
        description: This host's cluster restarts before all others. By default the first in the inventory does.
      pg_local_cache_batch_size:
        type: int
        default: 5
        description: How many clusters restart side by side after the canary. If hosts differ, the smallest counts.
      pg_local_cache_patroni_leader_restart:
        type: str
        default: auto
        choices: [auto, switchover, switchover_and_back, in_place]
        description: >-
          How the leader gets its restart. C(auto) switches over, unless that would empty unlogged tables.
          Where no replica may take over, it restarts in place.
      pg_local_cache_patroni_url:
        type: str
        description: This member's REST API, as its own host reaches it. By default C(restapi.connect_address).
      pg_local_cache_patroni_ca_file:
        type: str
        description: >-
          The authority that signed the API's certificate, on the host. By default C(ctl.cacert),
          C(restapi.cafile) or the system's.
      pg_local_cache_patroni_cert_file:
        type: str
        description: A client certificate for the API, on the host. By default C(ctl.certfile) or C(restapi.certfile).
      pg_local_cache_patroni_key_file:
        type: str
        description: That certificate's key, if it is in a file of its own.
