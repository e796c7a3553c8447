---
restart_only_finish: false
# The other members of a Patroni cluster, as the fleet role sorts them.
restart_order: {restarted: [], waiting: []}
# Outside the fleet role, this keeps a primary and its standby from being down together.
restart_throttle: 1
