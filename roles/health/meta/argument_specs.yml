---
argument_specs:
  main:
    short_description: Health
    description:
      - Reports on all hosts together, and fails those whose cache does not serve as declared.
    options:
      pg_local_cache_health_verify:
        type: bool
        default: false
        description: Have C(health.yml) compare every cached row with its table.
      pg_local_cache_health_json:
        type: str
        description: A file on the controller to which C(health.yml) writes its report for all hosts.
