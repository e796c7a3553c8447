---
configure_state: present
