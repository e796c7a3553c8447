#!/usr/bin/python
DOCUMENTATION = r"""
module: restart
short_description: Restart a server if the cache it runs differs from the one that is staged
description:
  - Rehearses, checkpoints, waits for long transactions and backups, and asks for a fast shutdown.
  - If the server does not come back, or comes back unhealthy, restores the previous library and settings,
    starts it, and fails with the lines of the log that say why. A server in recovery is left to finish.
  - Under Patroni its REST API does the work, and the leader switches over to a restarted replica first.
  - A standby that was streaming has to catch up again.
  - From the pause of PgBouncer on, the work is a detached job that outlives the controller.
author: The pg_local_cache project
extends_documentation_fragment:
  - pg_local_cache.lifecycle.server
  - pg_local_cache.lifecycle.server.leader_restart
  - pg_local_cache.lifecycle.server.members
options:
  members_restarted:
    description: The other members of the Patroni cluster that run the new setup. One of them may take over.
    type: list
    elements: str
    default: []
  members_waiting:
    description: Those that do not yet. While there are any, the leader does nothing and returns RV(deferred).
    type: list
    elements: str
    default: []
  only:
    description: >-
      V(finish) only finishes a restart whose job was killed, by starting the server and resuming PgBouncer.
      V(try_pgbouncer) only proves that PgBouncer could be paused, and changes nothing.
    type: str
    choices: [finish, try_pgbouncer]
  long_transaction_seconds:
    description: A transaction that has been open this long delays the restart.
    type: int
    default: 5
  drain_timeout_seconds:
    description: How long to wait for long transactions and backups.
    type: int
    default: 60
  interrupt_transactions:
    description: Whether to restart even if that wait runs out.
    type: bool
    default: false
  start_timeout_seconds:
    description: How long the server may take to accept connections.
    type: int
    default: 300
  pgbouncer:
    description: A PgBouncer to pause meanwhile.
    type: dict
    suboptions:
      port:
        description: Its port. Without one, nothing is paused.
        type: int
      host:
        description: Its socket directory or address. By default the server's socket directory.
        type: str
      user:
        description: A user of its admin console.
        type: str
        default: pgbouncer
      password:
        description: That user's password.
        type: str
      databases:
        description: The databases to pause. By default all of them.
        type: list
        elements: str
        default: []
      timeout_seconds:
        description: How long pausing may take.
        type: int
        default: 10
"""

EXAMPLES = r"""
- name: Restart behind PgBouncer
  pg_local_cache.lifecycle.restart:
    server: {database: app}
    pgbouncer: {port: 6432}
"""

RETURN = r"""
outage_seconds:
  description: How long the server refused connections.
  type: float
  returned: after a restart
deferred:
  description: Whether this member leads, and has to come after the others.
  type: bool
  returned: when a restart is due
successor:
  description: The member that was asked to take over.
  type: str
  returned: after a switchover
summary:
  description: What happened, in sentences.
  type: list
  elements: str
  returned: success
"""

from dataclasses import replace

from ..module_utils.changing import changing
from ..module_utils.drain import Drain
from ..module_utils.errors import listing
from ..module_utils.module import LEADER_RESTART, MEMBERS, SERVER, Parameters, Result, run_module
from ..module_utils.pgbouncer import PgBouncer
from ..module_utils.restart import Restarter, Turn
from ..module_utils.server import Server

OPTIONS = {
    **SERVER,
    **LEADER_RESTART,
    **MEMBERS,
    "members_restarted": {"type": "list", "elements": "str", "default": []},
    "members_waiting": {"type": "list", "elements": "str", "default": []},
    "only": {"type": "str", "choices": ["finish", "try_pgbouncer"]},
    "long_transaction_seconds": {"type": "int", "default": 5},
    "drain_timeout_seconds": {"type": "int", "default": 60},
    "interrupt_transactions": {"type": "bool", "default": False},
    "start_timeout_seconds": {"type": "int", "default": 300},
    "pgbouncer": {
        "type": "dict",
        "options": {
            "port": {"type": "int"},
            "host": {"type": "str"},
            "user": {"type": "str", "default": "pgbouncer"},
            "password": {"type": "str", "no_log": True},
            "databases": {"type": "list", "elements": "str", "default": []},
            "timeout_seconds": {"type": "int", "default": 10},
        },
    },
}


def pgbouncer_of(server: Server, options: Parameters) -> "PgBouncer | None":
    if not options.get("port"):
        return None
    host = options["host"] or server.endpoint.host
    endpoint = replace(server.endpoint, host=host, port=options["port"], user=options["user"])
    return PgBouncer(endpoint, options["password"], options["databases"], options["timeout_seconds"])


def restarter_of(server: Server, parameters: Parameters) -> Restarter:
    drain = Drain(
        parameters["long_transaction_seconds"],
        parameters["drain_timeout_seconds"],
        parameters["interrupt_transactions"],
    )
    pgbouncer = pgbouncer_of(server, parameters["pgbouncer"] or {})
    return Restarter(server, drain, pgbouncer, parameters["start_timeout_seconds"])


def try_pgbouncer(parameters: Parameters) -> Result:
    server = Server(parameters["server"])
    server.endpoint = server.endpoint.for_reading()
    databases = restarter_of(server, parameters).databases_to_pause()
    return {"changed": False, "summary": [f"PgBouncer would pause {listing(databases) or 'nothing'}."]}


def work(parameters: Parameters, check_mode: bool) -> Result:
    if parameters["only"] == "try_pgbouncer":
        return try_pgbouncer(parameters)
    with changing(parameters, check_mode) as server:
        restarter = restarter_of(server, parameters)
        if unfinished := server.interrupted_restart():
            if check_mode:
                return {"changed": True, "summary": ["An interrupted restart would be finished."]}
            restarter.finish_interrupted(unfinished)
        summary = ["An interrupted restart was finished."] if unfinished else []
        if parameters["only"] or not server.running().restart_reasons(server.staged()):
            return {"changed": bool(unfinished), "summary": summary}
        if check_mode:
            return {"changed": True, "summary": ["The server would be restarted."]}
        turn = Turn(
            parameters["members"],
            parameters["members_restarted"],
            parameters["members_waiting"],
            parameters["leader_restart"],
        )
        outcome = restarter.restart(turn)
    if outcome.outage is None:
        return {"changed": bool(unfinished), "deferred": True, "summary": summary}
    return {
        "changed": True,
        "deferred": False,
        "outage_seconds": round(outcome.outage, 3),
        "successor": outcome.successor,
        "summary": summary + outcome.summary,
    }


if __name__ == "__main__":
    run_module(work, OPTIONS)
