---
restart_only_finish: false
