---
argument_specs:
  main:
    short_description: Key-value stores
    options:
      pg_local_cache_kv_stores:
        type: list
        elements: raw
        default: []
        description: >-
          The stores to keep. Each is a name as SQL spells it, or a mapping with C(name) and any of C(kind),
          C(value_type), C(index), C(unlogged), C(expires), C(ttl), C(max_rows), C(readers), C(writers),
          C(writable), C(allow_publication), C(state) and C(confirm_drop). The first that expires restarts the
          server, unless pg_cron is loaded already.
