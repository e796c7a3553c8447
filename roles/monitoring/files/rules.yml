---
# The playbook replaces three things here with the inventory's pg_local_cache_alert_* values:
# the wait of 120 seconds, the 90 percent of memory, and the runbook's address.
groups:
  - name: pg_local_cache
    rules:
      # Present only for a server whose cache should be answering reads.
      - record: pg_local_cache:serving
        expr: |-
          pg_local_cache_up == 1 and pg_local_cache_extension_created == 1
          and pg_local_cache_enabled == 1 and pg_local_cache_in_recovery == 0

      - record: pg_local_cache:hits:rate10m
        expr: |-
          rate(pg_local_cache_sql_cache_hits_total[10m]) + rate(pg_local_cache_cache_hits_total[10m])
          + rate(pg_local_cache_negative_hits_total[10m])

      # With the kill switch on, every RESP read is a miss.
      - record: pg_local_cache:misses:rate10m
        expr: |-
          rate(pg_local_cache_sql_cache_misses_total[10m]) + rate(pg_local_cache_cache_misses_total[10m])
          and on (job, instance) pg_local_cache:serving

      # Whether the cache serves.

      - alert: PgLocalCacheExporterDown
        expr: up{job=~"pg_local_cache|pg_local_cache_node"} == 0
        for: 120s
        labels: {severity: warning}
        annotations:
          summary: "The exporter for {{ $labels.job }} on {{ $labels.instance }} does not answer."
          runbook_url: "docs/runbook.md#pglocalcacheexporterdown"

      - alert: PgLocalCacheServerUnreachable
        expr: pg_up{job="pg_local_cache"} == 0
        for: 120s
        labels: {severity: critical}
        annotations:
          summary: "The exporter cannot connect to {{ $labels.instance }}."
          runbook_url: "docs/runbook.md#pglocalcacheserverunreachable"

      - alert: PgLocalCacheQueriesFailing
        expr: |-
          pg_up{job="pg_local_cache"} == 1 and on (job, instance) (
            pg_exporter_last_scrape_error == 1 or pg_exporter_user_queries_load_error == 1
            or pg_up unless on (job, instance) pg_local_cache_up
          )
        for: 120s
        labels: {severity: warning}
        annotations:
          summary: "The exporter's queries fail on {{ $labels.instance }}, so other alerts are blind."
          runbook_url: "docs/runbook.md#pglocalcachequeriesfailing"

      - alert: PgLocalCacheLibraryMissing
        expr: pg_local_cache_up == 0
        for: 120s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} runs without the library, so nothing is cached."
          runbook_url: "docs/runbook.md#pglocalcachelibrarymissing"

      - alert: PgLocalCacheExtensionMissing
        expr: pg_local_cache_extension_created == 0 and pg_local_cache_up == 1 and pg_local_cache_in_recovery == 0
        for: 120s
        labels: {severity: warning}
        annotations:
          summary: "The cached database on {{ $labels.instance }} lacks the extension."
          runbook_url: "docs/runbook.md#pglocalcacheextensionmissing"

      - alert: PgLocalCacheSwitchedOff
        expr: pg_local_cache_enabled == 0 and pg_local_cache_in_recovery == 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "The kill switch on {{ $labels.instance }} has been on for an hour."
          runbook_url: "docs/runbook.md#pglocalcacheswitchedoff"

      - alert: PgLocalCacheNotReady
        expr: |-
          pg_local_cache_ready == 0 and on (job, instance) pg_local_cache:serving
          unless on (job, instance) (pg_local_cache_table_served == 0 or pg_local_cache_workers_running < pg_local_cache_workers_configured)
        for: 120s
        labels: {severity: warning}
        annotations:
          summary: "health() on {{ $labels.instance }} is not ready."
          runbook_url: "docs/runbook.md#pglocalcachenotready"

      - alert: PgLocalCacheTableNotServed
        expr: pg_local_cache_table_served == 0 and on (job, instance) pg_local_cache:serving
        for: 120s
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} on {{ $labels.instance }} is attached but not served."
          runbook_url: "docs/runbook.md#pglocalcachetablenotserved"

      - alert: PgLocalCacheCorruptEntries
        expr: increase(pg_local_cache_corrupt_entries_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Cached entries on {{ $labels.instance }} failed their checksum."
          runbook_url: "docs/runbook.md#pglocalcachecorruptentries"

      # Whether it is worth its cost. Quiet servers and short spells are ignored.

      - alert: PgLocalCacheLowHitRatio
        expr: pg_local_cache:misses:rate10m > pg_local_cache:hits:rate10m and pg_local_cache:misses:rate10m > 10
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Most lookups on {{ $labels.instance }} miss the cache."
          runbook_url: "docs/runbook.md#pglocalcachelowhitratio"

      - alert: PgLocalCacheNotFilling
        expr: |-
          rate(pg_local_cache_sql_cache_misses_total[10m]) > 10 and rate(pg_local_cache_sql_cache_fills_total[10m]) == 0
          and rate(pg_local_cache_sql_cache_misses_total[10m]) > rate(pg_local_cache_sql_cache_hits_total[10m])
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Misses on {{ $labels.instance }} put nothing in the cache."
          runbook_url: "docs/runbook.md#pglocalcachenotfilling"

      - alert: PgLocalCacheMostlyBypassed
        expr: |-
          rate(pg_local_cache_sql_cache_bypasses_total[10m]) > 10
          and rate(pg_local_cache_sql_cache_bypasses_total[10m])
          > rate(pg_local_cache_sql_cache_hits_total[10m]) + rate(pg_local_cache_sql_cache_misses_total[10m])
          and on (job, instance) pg_local_cache:serving
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Most reads by key on {{ $labels.instance }} cannot use the cache."
          runbook_url: "docs/runbook.md#pglocalcachemostlybypassed"

      - alert: PgLocalCacheThrashing
        expr: rate(pg_local_cache_evictions_total[10m]) > 10 and rate(pg_local_cache_evictions_total[10m]) > pg_local_cache:hits:rate10m
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The cache on {{ $labels.instance }} evicts more rows than it serves."
          runbook_url: "docs/runbook.md#pglocalcachethrashing"

      - alert: PgLocalCacheTableChurning
        expr: |-
          rate(pg_local_cache_table_invalidations_total[10m]) > 10
          and rate(pg_local_cache_table_invalidations_total[10m]) > rate(pg_local_cache_table_hits_total[10m])
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Writes drop more of {{ $labels.table }} on {{ $labels.instance }} than reads find."
          runbook_url: "docs/runbook.md#pglocalcachetablechurning"

      - alert: PgLocalCacheDirtyKeyFallbacks
        expr: increase(pg_local_cache_dirty_key_limit_fallbacks_total[10m]) > 5
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Large transactions on {{ $labels.instance }} keep emptying a table's entries."
          runbook_url: "docs/runbook.md#pglocalcachedirtykeyfallbacks"

      # Memory.

      - alert: PgLocalCacheOverBudget
        expr: pg_local_cache_estimated_memory_bytes > pg_local_cache_memory_budget_bytes
        for: 120s
        labels: {severity: warning}
        annotations:
          summary: "The extension on {{ $labels.instance }} may take more memory than its budget."
          runbook_url: "docs/runbook.md#pglocalcacheoverbudget"

      - alert: PgLocalCacheHostMemoryLow
        expr: (1 - node_memory_MemAvailable_bytes{job="pg_local_cache_node"} / node_memory_MemTotal_bytes) * 100 > 90
        for: 120s
        labels: {severity: warning}
        annotations:
          summary: "The host of {{ $labels.instance }} is short of memory."
          runbook_url: "docs/runbook.md#pglocalcachehostmemorylow"

      - alert: PgLocalCacheHostMemoryPressure
        expr: rate(node_pressure_memory_waiting_seconds_total{job="pg_local_cache_node"}[10m]) > 0.1
        for: 120s
        labels: {severity: warning}
        annotations:
          summary: "Processes on the host of {{ $labels.instance }} are waiting for memory."
          runbook_url: "docs/runbook.md#pglocalcachehostmemorypressure"

      - alert: PgLocalCacheCgroupMemoryLow
        expr: pg_local_cache_cgroup_memory_used_bytes / pg_local_cache_cgroup_memory_limit_bytes * 100 > 90
        for: 120s
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near the memory limit of {{ $labels.cgroup }}."
          runbook_url: "docs/runbook.md#pglocalcachecgroupmemorylow"

      - alert: PgLocalCacheOomKill
        expr: increase(node_vmstat_oom_kill{job="pg_local_cache_node"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The kernel on the host of {{ $labels.instance }} killed a process for memory."
          runbook_url: "docs/runbook.md#pglocalcacheoomkill"

      # RESP.

      - alert: PgLocalCacheWorkersDown
        expr: pg_local_cache_workers_running < pg_local_cache_workers_configured and pg_local_cache_in_recovery == 0
        for: 120s
        labels: {severity: critical}
        annotations:
          summary: "RESP workers on {{ $labels.instance }} are not running."
          runbook_url: "docs/runbook.md#pglocalcacheworkersdown"

      - alert: PgLocalCacheWorkersRestarting
        expr: |-
          increase(pg_local_cache_worker_starts_total[10m]) > 0
          and pg_local_cache_worker_starts_total > pg_local_cache_workers_configured
        labels: {severity: warning}
        annotations:
          summary: "A RESP worker on {{ $labels.instance }} has restarted."
          runbook_url: "docs/runbook.md#pglocalcacheworkersrestarting"

      - alert: PgLocalCacheIncompleteMappings
        expr: pg_local_cache_workers_with_incomplete_mappings > 0
        for: 120s
        labels: {severity: warning}
        annotations:
          summary: "RESP on {{ $labels.instance }} lacks the grants for an attached table."
          runbook_url: "docs/runbook.md#pglocalcacheincompletemappings"

      - alert: PgLocalCacheMappingReloadFailures
        expr: increase(pg_local_cache_mapping_reload_failures_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "RESP on {{ $labels.instance }} found a table's grants missing."
          runbook_url: "docs/runbook.md#pglocalcachemappingreloadfailures"

      - alert: PgLocalCacheClientsNearLimit
        expr: pg_local_cache_active_clients / pg_local_cache_max_clients > 0.9
        for: 120s
        labels: {severity: warning}
        annotations:
          summary: "RESP on {{ $labels.instance }} is near its limit of clients."
          runbook_url: "docs/runbook.md#pglocalcacheclientsnearlimit"

      - alert: PgLocalCacheClientPeakNearLimit
        expr: |-
          pg_local_cache_peak_active_clients / pg_local_cache_max_clients > 0.9
          and changes(pg_local_cache_peak_active_clients[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "RESP on {{ $labels.instance }} had a new peak near its limit of clients."
          runbook_url: "docs/runbook.md#pglocalcacheclientpeaknearlimit"

      - alert: PgLocalCacheConnectionsRejected
        expr: increase(pg_local_cache_rejected_connections_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "RESP on {{ $labels.instance }} turned connections away."
          runbook_url: "docs/runbook.md#pglocalcacheconnectionsrejected"

      - alert: PgLocalCacheAuthenticationFailures
        expr: increase(pg_local_cache_authentication_failures_total[10m]) > 10
        labels: {severity: warning}
        annotations:
          summary: "RESP clients of {{ $labels.instance }} present a wrong token."
          runbook_url: "docs/runbook.md#pglocalcacheauthenticationfailures"

      - alert: PgLocalCacheBackpressure
        expr: rate(pg_local_cache_output_backpressure_events_total[10m]) > 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "RESP clients of {{ $labels.instance }} fall behind on their replies."
          runbook_url: "docs/runbook.md#pglocalcachebackpressure"

      - alert: PgLocalCacheSlowClientsDropped
        expr: increase(pg_local_cache_slow_client_drops_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "RESP on {{ $labels.instance }} dropped clients that stopped reading."
          runbook_url: "docs/runbook.md#pglocalcacheslowclientsdropped"

      # Stores. A standby shows its primary's figures.

      - alert: PgLocalCacheSweepFailing
        expr: pg_local_cache_sweep_failing == 1 and on (job, instance) pg_local_cache_in_recovery == 0
        for: 120s
        labels: {severity: warning}
        annotations:
          summary: "The sweep of {{ $labels.store }} on {{ $labels.instance }} fails."
          runbook_url: "docs/runbook.md#pglocalcachesweepfailing"

      - alert: PgLocalCacheSweepBehind
        expr: |-
          pg_local_cache_sweep_lag_seconds > 300 and pg_local_cache_sweep_failing == 0
          and on (job, instance) pg_local_cache_in_recovery == 0
        for: 120s
        labels: {severity: warning}
        annotations:
          summary: "The sweep of {{ $labels.store }} on {{ $labels.instance }} is behind."
          runbook_url: "docs/runbook.md#pglocalcachesweepbehind"
