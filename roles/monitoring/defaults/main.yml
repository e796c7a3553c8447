---
# For monitoring.yml. With absent it removes the monitoring, and leaves the cache as it is.
monitoring_state: present
# Set by check.yml, whose tasks run in check mode and so report no change.
monitoring_is_trial: false
