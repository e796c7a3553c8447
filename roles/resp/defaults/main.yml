---
# What the role and the token are kept for. A rollback gives none.
resp_settings: "{{ preflight_declared.variables.settings }}"
