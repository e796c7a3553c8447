---
# A primary, its standby, and a Prometheus that the playbook installs on a host of its own.
platforms:
  - {name: database, image: debian13, groups: [guests]}
  - {name: watcher, image: debian12, groups: [guests]}
ansible:
  playbooks:
    prepare: prepare.yml
provisioner:
  name: ansible
  inventory:
    links:
      hosts: inventory/hosts.yml
verifier:
  options:
    # Each test builds on the last.
    x: true
scenario:
  test_sequence:
    - prepare
    - verify
