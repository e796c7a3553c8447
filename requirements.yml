---
# The playbooks need no other collection. To install this one, see docs/own-playbooks.md.
collections: []
