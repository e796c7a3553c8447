---
# This host's own steps, and those that fall to whichever member of its cluster leads.
preflight_steps: "{{ preflight_fleet.steps[inventory_hostname] }}"
