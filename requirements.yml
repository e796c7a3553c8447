---
# Installs this checkout, so that pg_local_cache.lifecycle.rollout and the rest work from any directory:
#   ANSIBLE_COLLECTIONS_PATH=~/.ansible/collections ansible-galaxy collection install -r requirements.yml
# Without the variable, ansible.cfg makes the checkout count as installed. No other collection is needed.
collections:
  - name: .
    type: dir
