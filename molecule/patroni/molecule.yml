---
# Two clusters of three members in one inventory: Patroni 3 with PostgreSQL 15, and Patroni 4 with 17.
platforms:
  - {name: orders1, image: debian12, groups: [guests]}
  - {name: orders2, image: debian12, groups: [guests]}
  - {name: orders3, image: debian12, groups: [guests]}
  - {name: billing1, image: debian13, groups: [guests]}
  - {name: billing2, image: debian13, groups: [guests]}
  - {name: billing3, image: debian13, groups: [guests]}
provisioner:
  name: ansible
  inventory:
    links:
      hosts: inventory/hosts.yml
      group_vars: inventory/group_vars
ansible:
  playbooks:
    prepare: prepare.yml
verifier:
  name: testinfra
  options:
    # Each test takes the clusters as the one before left them.
    exitfirst: true
scenario:
  test_sequence:
    - prepare
    - verify
