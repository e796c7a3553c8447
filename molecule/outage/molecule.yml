---
# Restarts that go wrong, on a server behind PgBouncer that an application is using.
platforms:
  - {name: db, image: debian13, groups: [pg_local_cache, pooled]}
scenario:
  test_sequence:
    - prepare
    - verify
