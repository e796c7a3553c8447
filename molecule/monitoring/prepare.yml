---
- name: Create both clusters
  ansible.builtin.import_playbook: ../common/prepare.yml

- name: Make the second a standby of the first
  hosts: standby
  become: true
  gather_facts: false
  tasks:
    - name: Replace its data
      ansible.builtin.shell:
        cmd: |
          set -e
          major=$(ls /usr/lib/postgresql)
          systemctl stop postgresql@$major-standby
          rm -r /var/lib/postgresql/$major/standby
          runuser -u postgres -- pg_basebackup -D /var/lib/postgresql/$major/standby -R -N --checkpoint=fast
          systemctl start postgresql@$major-standby
        chdir: /
      changed_when: true
