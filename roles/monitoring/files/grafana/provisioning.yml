---
apiVersion: 1
providers:
  - name: pg_local_cache
    type: file
    options:
      path: /etc/grafana/pg_local_cache
