---
# Uses only what a bare server has, so that the rollout still has its own packages to install.
- name: Give each host a running cluster with an application's database
  hosts: pg_local_cache
  become: true
  gather_facts: false
  vars:
    cluster: "{{ cluster_name | default('main') }}"
    cluster_port: "{{ pg_local_cache_pg_port | default(5432) }}"
    major: "{{ installations.files[0].path | basename }}"
  tasks:
    - name: Find the distribution's PostgreSQL
      ansible.builtin.find:
        paths: /usr/lib/postgresql
        file_type: directory
      register: installations

    - name: Create the cluster
      ansible.builtin.command:
        cmd: >-
          pg_createcluster --port={{ cluster_port }} --locale=C.UTF-8 --pgoption=listen_addresses=*
          --pgoption=shared_preload_libraries=pg_stat_statements,auto_explain
          {{ major }} {{ cluster }} -- --no-sync
        creates: /etc/postgresql/{{ major }}/{{ cluster }}

    - name: Let the tests, and standbys, connect
      ansible.builtin.lineinfile:
        path: /etc/postgresql/{{ major }}/{{ cluster }}/pg_hba.conf
        line: host all,replication all samenet trust
        insertbefore: BOF

    - name: Write a unit in place of Debian's
      ansible.builtin.template:
        src: plain.service.j2
        dest: /etc/systemd/system/{{ cluster_unit }}
        mode: "0644"
      when: cluster_unit is defined

    - name: Start the cluster
      ansible.builtin.systemd_service:
        name: "{{ cluster_unit | default('postgresql@' ~ major ~ '-' ~ cluster) }}"
        state: started

    - name: Create the application's database
      ansible.builtin.command:
        cmd: psql --host=localhost --port={{ cluster_port }} --username=postgres --set=ON_ERROR_STOP=1
        stdin: "{{ lookup('ansible.builtin.file', 'application.sql') }}"
      changed_when: true

- name: Put PgBouncer in front of some
  ansible.builtin.import_playbook: pgbouncer.yml
