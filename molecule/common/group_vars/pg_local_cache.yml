---
pg_local_cache_database: app
pg_local_cache_memory_budget_mb: 32
pg_local_cache_tables:
  - public.items
  - public.counter
