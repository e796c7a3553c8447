---
- name: Build
  delegate_to: "{{ install_build_host }}"
  module_defaults:
    pg_local_cache.lifecycle.build:
      source: "{{ preflight_declared.variables.source_dir }}"
      build: "{{ preflight_declared.build }}"
      major: "{{ preflight_plan.target.major }}"
      platform: "{{ preflight_plan.target.platform }}"
      pg_config: "{{ preflight_plan.target.pg_config }}"
      install_packages: "{{ preflight_declared.variables.install_packages }}"
      artifact_dir: "{{ preflight_declared.variables.artifact_dir }}"
  vars:
    install_build_host: "{{ preflight_declared.variables.build_host or inventory_hostname }}"
  block:
    - name: Look for a compiler and the server's headers
      pg_local_cache.lifecycle.build:
      check_mode: true
      changed_when: false
      register: install_tools

    - name: Get the missing tools
      ansible.builtin.import_tasks: packages.yml
      vars:
        install_packages: "{{ install_tools.missing_packages }}"
      when: install_tools.missing_packages | length > 0

    - name: Compile the extension
      pg_local_cache.lifecycle.build:
      register: install_build

- name: Rehearse and install the build
  pg_local_cache.lifecycle.install:
    server: "{{ preflight_declared.server }}"
    artifact: "{{ install_build.artifact }}"
    settings: "{{ preflight_declared.variables.settings }}"
    cron: "{{ preflight_plan.preloads_cron }}"
  register: install_result
