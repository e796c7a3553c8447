---
- name: Name the guests
  ansible.builtin.import_playbook: ../common/names.yml

- name: Give each guest a server
  ansible.builtin.import_playbook: ../common/prepare.yml

- name: Turn one into the standby of another
  hosts: standby
  become: true
  gather_facts: false
  vars:
    data_directory: /var/lib/postgresql/17/main
  tasks:
    - name: Stop it
      ansible.builtin.systemd_service:
        name: postgresql@17-main
        state: stopped

    - name: Remove its own data
      ansible.builtin.file:
        path: "{{ data_directory }}"
        state: absent

    - name: Copy the primary's
      ansible.builtin.command:
        cmd: >-
          runuser -u postgres -- pg_basebackup --host=primary --pgdata={{ data_directory }}
          --write-recovery-conf --checkpoint=fast --no-sync
        creates: "{{ data_directory }}"

    - name: Start it
      ansible.builtin.systemd_service:
        name: postgresql@17-main
        state: started
