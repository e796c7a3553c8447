---
- name: Install packages
  ansible.builtin.apt:
    name: "{{ install_packages }}"
    update_cache: true
    install_recommends: false
    # Nothing that is there may go, and needrestart must not restart PostgreSQL for a library's sake.
    fail_on_autoremove: true
  environment:
    NEEDRESTART_SUSPEND: "1"
  # Clusters that share a machine, or a build host, contend for apt's locks.
  register: install_apt
  until: install_apt is succeeded
  retries: 3
  delay: 5
