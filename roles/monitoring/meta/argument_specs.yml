---
argument_specs:
  main:
    short_description: Monitoring
    description:
      - Runs the exporters beside the server, and gives a Prometheus their addresses and the alert rules.
    options:
      pg_local_cache_monitoring:
        type: bool
        default: false
        description: Make C(monitoring.yml) part of every rollout.
      pg_local_cache_exporter_address:
        type: str
        default: 127.0.0.1
        description: The IPv4 or IPv6 address that the exporters listen on. They have no TLS and no authentication.
      pg_local_cache_exporter_port:
        type: int
        default: 19187
        description: The port of the cache's metrics. The host's take the next one. Each cluster on a host needs its own two.
      pg_local_cache_prometheus_host:
        type: str
        description: The inventory host whose Prometheus gets the targets and rules. By default only the exporters are set up.
      pg_local_cache_prometheus_config:
        type: str
        default: /etc/prometheus/prometheus.yml
        description: That Prometheus's configuration file. It is never edited; our files go in a directory beside it.
      pg_local_cache_prometheus_install:
        type: bool
        default: false
        description: Install the distribution's Prometheus on that host if it has none, listening on loopback.
      pg_local_cache_alert_after_seconds:
        type: int
        default: 120
        description: How long a fault must last before its alert fires.
      pg_local_cache_alert_memory_percent:
        type: int
        default: 90
        description: The share of the host's memory, or of the server's cgroup limit, whose use raises an alert.
      pg_local_cache_alert_runbook_url:
        type: str
        default: docs/runbook.md
        description: Where your readers of alerts find a copy of the runbook.
