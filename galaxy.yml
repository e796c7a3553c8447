---
namespace: pg_local_cache
name: lifecycle
version: 1.0.0
readme: README.md
description: Put a transactional row cache into a running PostgreSQL, and take it out again
authors:
  - The pg_local_cache project
license:
  - PostgreSQL
# For whoever publishes the collection to fill in.
repository: ""
tags: [database, postgresql, cache]
build_ignore:
  # Inventories, which the manual has people keep in the checkout, and which may hold secrets.
  - "*.ini"
  - group_vars
  - host_vars
  - hosts*
  - inventories
  - inventory*
  # What tools and builds leave behind.
  - .*
  - "*/.*"
  - "*.bc"
  - "*.o"
  - "*.so"
  - "*.tar.gz"
  # What only a checkout has a use for.
  - CONTRIBUTING.md
  - Makefile
  - ansible.cfg
  - benchmarks
  - devtools
  - extension/test
  - library
  - molecule
  - playbooks/collections
  - pyproject.toml
  - requirements*
  - tests
