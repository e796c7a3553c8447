#!/usr/bin/python
DOCUMENTATION = r"""
module: health_report
short_description: Print one report on the health of all hosts of the play
description:
  - Runs on the controller, once. Prints what M(pg_local_cache.lifecycle.health) found with its C(report)
    option, or why a host could not be examined.
  - The argument C(registered) names the variables that hold each host's results, in the order of their tasks.
    With C(json_file), the report is also written there, except in check mode.
author: The pg_local_cache project
"""

EXAMPLES = r"""
- name: Report
  pg_local_cache.lifecycle.health_report:
    registered: [examined]
    json_file: health.json
  run_once: true
"""

RETURN = r"""
unhealthy:
  description: By host, its first problem.
  type: dict
  returned: success
"""
