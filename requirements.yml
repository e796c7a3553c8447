---
# From a checkout, `ansible-galaxy collection install -r requirements.yml` makes the playbooks available anywhere,
# as pg_local_cache.lifecycle.rollout and so on. The collection depends on no other.
collections:
  - name: .
    type: dir
