---
- name: Read the inventory
  pg_local_cache.lifecycle.declaration:
  register: preflight_declared

- name: Take the run lock
  pg_local_cache.lifecycle.lock:
    server: "{{ preflight_declared.server }}"
  register: preflight_lock

- name: Install psycopg
  ansible.builtin.include_role:
    name: pg_local_cache.lifecycle.install
    tasks_from: packages.yml
  vars:
    install_packages: "{{ preflight_lock.missing_packages }}"
  when:
    - preflight_lock.missing_packages | length > 0
    - preflight_declared.variables.install_packages
    - not ansible_check_mode
