---
# For monitoring.yml. With absent it removes the monitoring, and leaves the cache as it is.
monitoring_state: present
