---
# The life of a standalone server, from untouched to rolled back, on each Debian release.
platforms:
  - {name: debian12, image: debian12, groups: [pg_local_cache]}
  - {name: debian13, image: debian13, groups: [pg_local_cache]}
ansible:
  playbooks:
    side_effect: ../../playbooks/rollback.yml
scenario:
  test_sequence:
    - prepare
    - verify tests/untouched
    - converge
    - idempotence
    - verify tests/rolled_out
    - verify tests/changes
    - side_effect
    - verify tests/rolled_back
