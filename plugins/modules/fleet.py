#!/usr/bin/python
DOCUMENTATION = r"""
module: fleet
short_description: Judge, order and report on all the hosts of a play together
description:
  - Runs on the controller, with C(run_once), under the linear strategy. The preflight and fleet roles call
    it, and it works from what their tasks have registered.
  - Groups the hosts into clusters, and refuses a cluster that is incomplete or unfit. Restarts go to a canary
    cluster and then in batches, one member of each cluster in a round.
author: The pg_local_cache project
options:
  step:
    description: Whether to judge the plans, give the next round's orders, or print the closing table.
    type: str
    required: true
    choices: [judge, next, report]
  goal:
    description: The playbook that was planned for, with O(step=judge).
    type: str
    choices: [rollout, tables, rollback]
"""

EXAMPLES = r"""
- name: Report on every host
  pg_local_cache.lifecycle.fleet:
    step: report
  run_once: true
"""

RETURN = r"""
refusals:
  description: Why a host's cluster must be left alone, by host.
  type: dict
  returned: when O(step=judge)
steps:
  description: The steps of each host, with those that fall to whichever member leads.
  type: dict
  returned: when O(step=judge)
notes:
  description: Sentences on the order of restarts, by host.
  type: dict
  returned: when O(step=judge)
token_sources:
  description: From whom a host is to copy the RESP token.
  type: dict
  returned: when O(step=judge)
rounds:
  description: The most rounds that the run can take.
  type: int
  returned: when O(step=judge)
orders:
  description: What each host that has a part in this round is to do.
  type: dict
  returned: when O(step=next)
is_over:
  description: Whether this round is the last.
  type: bool
  returned: when O(step=next)
"""

OPTIONS = {
    "step": {"type": "str", "required": True, "choices": ["judge", "next", "report"]},
    "goal": {"type": "str", "choices": ["rollout", "tables", "rollback"]},
}
