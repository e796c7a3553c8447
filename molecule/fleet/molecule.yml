---
# One has Debian's unit, and the other a plain one.
# Two clusters share a host that has no compiler, and another host builds for them.
platforms:
  - {name: builder, image: debian12, groups: [guests]}
  - {name: production, image: debian12, groups: [guests]}
provisioner:
  name: ansible
  inventory:
    links:
      hosts: inventory/hosts.yml
ansible:
  env:
    # As for someone who installed the collection, and does not have this repository's ansible.cfg.
    ANSIBLE_PIPELINING: "false"
scenario:
  test_sequence:
    - prepare
    - converge
    - idempotence
    - verify
