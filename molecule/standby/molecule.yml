---
# A primary and its streaming standby, beside a server that has nothing to do with them.
platforms:
  - {name: primary, image: debian13, groups: [guests]}
  - {name: standby, image: debian13, groups: [guests]}
  - {name: unrelated, image: debian13, groups: [guests]}
provisioner:
  name: ansible
  inventory:
    links:
      hosts: inventory/hosts.yml
ansible:
  playbooks:
    prepare: prepare.yml
verifier:
  name: testinfra
  options:
    # Each test takes the servers as the one before left them.
    exitfirst: true
scenario:
  test_sequence:
    - prepare
    - verify
