---
namespace: pg_local_cache
name: lifecycle
version: 1.0.0
readme: README.md
description: Put a transactional row cache into a running PostgreSQL, and take it out again
authors:
  - The pg_local_cache project
# For whoever publishes the collection to fill in.
license: []
repository: ""
tags: [database, postgresql, cache]
build_ignore:
  - .*
  - "*.tar.gz"
  - "*/__pycache__"
  - "*.o"
  - "*.so"
  - Makefile
  - ansible.cfg
  - benchmarks
  - devtools
  - molecule
  - playbooks/collections
  - pyproject.toml
  - requirements-dev.txt
  - tests
