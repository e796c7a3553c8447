---
# What all scenarios share. devtools.scenarios boots each one's `platforms` and runs Molecule beside them.
prerun: false
dependency:
  name: galaxy
  enabled: false
driver:
  name: default
  options:
    managed: false
    ansible_connection_options:
      ansible_connection: ssh
ansible:
  env:
    ANSIBLE_CONFIG: ${MOLECULE_PROJECT_DIRECTORY}/ansible.cfg
  playbooks:
    prepare: ../common/prepare.yml
    converge: ../../playbooks/rollout.yml
verifier:
  name: testinfra
  options:
    vv: true
    # Emulated machines are many times slower than the limit for ordinary tests allows.
    timeout: "3600"
provisioner:
  name: ansible
  inventory:
    links:
      group_vars: ../common/group_vars
