---
- name: Let the guests find each other
  hosts: all
  become: true
  gather_facts: false
  tasks:
    - name: Copy the controller's list of them
      ansible.builtin.copy:
        src: /etc/hosts
        dest: /etc/hosts
        mode: "0644"
