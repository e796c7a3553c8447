---
- name: Put PgBouncer in front of a server
  hosts: pooled
  become: true
  gather_facts: false
  tasks:
    - name: Install PgBouncer
      ansible.builtin.apt:
        name: pgbouncer
        update_cache: true

    - name: Configure it
      ansible.builtin.template:
        src: "{{ item }}.j2"
        dest: /etc/pgbouncer/{{ item }}
        owner: postgres
        mode: "0600"
      loop: [pgbouncer.ini, userlist.txt]

    - name: Restart it
      ansible.builtin.systemd_service:
        name: pgbouncer
        state: restarted
