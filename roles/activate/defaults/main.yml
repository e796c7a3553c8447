---
activate_state: present
