---
- name: Name the guests
  ansible.builtin.import_playbook: ../common/names.yml

- name: Issue the certificates of the API
  hosts: billing1
  gather_facts: false
  vars:
    # Each is good for one end only, so the playbooks must pick the right one.
    signed: >-
      -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:false
      -addext subjectAltName=DNS:{{ members | join(',DNS:') }}
    certificates:
      ca: -keyout ca.key -addext keyUsage=keyCertSign
      server: -keyout server.pem -addext extendedKeyUsage=serverAuth {{ signed }}
      client: -keyout client.pem -addext extendedKeyUsage=clientAuth {{ signed }}
  tasks:
    - name: Make a place for them on the controller
      ansible.builtin.file:
        path: "{{ tls_directory }}"
        state: directory
        mode: "0700"
      delegate_to: localhost

    - name: Run openssl there
      ansible.builtin.command:
        cmd: >-
          openssl req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256
          -subj /CN={{ item.key }} -out {{ item.key }}.pem {{ item.value }}
        chdir: "{{ tls_directory }}"
        creates: "{{ item.key }}.pem"
      loop: "{{ certificates | dict2items }}"
      delegate_to: localhost

- name: Make a Patroni cluster of each three guests
  hosts: pg_local_cache
  become: true
  gather_facts: false
  tasks:
    - name: Install Patroni and etcd
      ansible.builtin.apt:
        name: "{{ ['patroni', 'etcd-server', 'python3-etcd'] + (['haproxy'] if 'pooled' in group_names else []) }}"
        update_cache: true
        install_recommends: false
        policy_rc_d: 101

    - name: Hand out the certificates
      ansible.builtin.copy:
        src: "{{ tls_directory }}/{{ item }}.pem"
        dest: /etc/patroni/
        owner: postgres
        mode: "0600"
      loop: [ca, server, client]
      when: patroni_tls

    - name: Configure Patroni and etcd
      ansible.builtin.template:
        src: "{{ item.key }}"
        dest: "{{ item.value }}"
        owner: postgres
        mode: "0600"
      loop: "{{ files | dict2items }}"
      vars:
        files:
          etcd.j2: /etc/default/etcd
          patroni.yml.j2: /etc/patroni/config.yml
          patroni_env.conf.j2: /etc/patroni_env.conf
          ../common/files/application.sql: /etc/patroni/application.sql

    - name: Start them
      ansible.builtin.systemd_service:
        name: "{{ item }}"
        state: started
        # etcd is ready only when two of the three have started.
        no_block: true
      loop: [etcd, patroni]

- name: Lead one port to each cluster's leader
  hosts: pooled
  become: true
  gather_facts: false
  tasks:
    - name: Configure HAProxy
      ansible.builtin.template:
        src: haproxy.cfg.j2
        dest: /etc/haproxy/haproxy.cfg
        mode: "0644"

    - name: Start it
      ansible.builtin.systemd_service:
        name: haproxy
        state: started

- name: Put PgBouncer in front of that port
  ansible.builtin.import_playbook: ../common/pgbouncer.yml
