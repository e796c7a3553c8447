#!/usr/bin/python
DOCUMENTATION = r"""
module: plan
short_description: Work out what a run has to do, or why it must not
description:
  - Observes the server and compares it with what is declared. Fails with every problem at once, each with its
    remedy.
  - Changes nothing. In check mode it reports a change, and a diff, if the run would make one.
author: The pg_local_cache project
extends_documentation_fragment:
  - pg_local_cache.lifecycle.server
  - pg_local_cache.lifecycle.server.settings
  - pg_local_cache.lifecycle.server.tables
  - pg_local_cache.lifecycle.server.token
  - pg_local_cache.lifecycle.server.leader_restart
options:
  goal:
    description: The playbook to plan for.
    type: str
    default: rollout
    choices: [rollout, tables, rollback]
  build:
    description: The build id that the server is to run.
    type: str
    required: true
  stores:
    description: As for M(pg_local_cache.lifecycle.kv_stores). Their tables must be among O(tables).
    type: list
    elements: raw
    default: []
  compiles_here:
    description: Whether this host needs a compiler for a new build.
    type: bool
    default: true
  pg_config:
    description: The C(pg_config) to build with. By default the one beside the server's programs.
    type: path
  install_packages:
    description: Whether missing tools may be installed with apt.
    type: bool
    default: true
  restart:
    description: Whether the run may restart the server.
    type: bool
    default: true
  allow_pending_changes:
    description: Whether a restart may put someone else's changes into force.
    type: bool
    default: false
  allow_low_memory:
    description: Whether the budget may exceed the memory that seems free.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Plan a rollout
  pg_local_cache.lifecycle.plan:
    server: {database: app}
    build: "{{ declared.build }}"
    settings: {memory_budget_mb: 512}
    tables: [public.items]
"""

RETURN = r"""
steps:
  description: >-
    Any of C(packages), C(install), C(rehearse), C(configure), C(resp), C(restart), C(extension),
    C(kv_stores), C(tables), C(resp_cleanup) and C(uninstall).
  type: list
  elements: str
  returned: success
description:
  description: The plan in sentences.
  type: list
  elements: str
  returned: success
notes:
  description: Those of the sentences that are not steps.
  type: list
  elements: str
  returned: success
pending_restart:
  description: What waits for a restart that this run may not make.
  type: list
  elements: str
  returned: success
packages:
  description: What the step C(packages) installs.
  type: list
  elements: str
  returned: success
preloads_cron:
  description: Whether the stores need pg_cron.
  type: bool
  returned: success
goal:
  description: As given.
  type: str
  returned: success
member:
  description: What M(pg_local_cache.lifecycle.fleet) needs to judge this server's cluster.
  type: dict
  returned: also with a refusal too
members:
  description: The names of the Patroni cluster's members.
  type: list
  elements: str
  returned: success
switches_off:
  description: Whether the kill switch is declared and not yet in force.
  type: bool
  returned: also with a refusal
token_file:
  description: Where the RESP token is, or would be.
  type: str
  returned: success
target:
  description: The C(major), C(platform) and C(pg_config) to build for.
  type: dict
  returned: success
"""

from dataclasses import asdict, replace
from pathlib import Path

from ..module_utils import configure, pending, resp_token, store_list, table_list
from ..module_utils.compiler import Toolchain
from ..module_utils.database import HAS_PSYCOPG, NO_PSYCOPG
from ..module_utils.errors import problems_text
from ..module_utils.membership import Member
from ..module_utils.module import (
    LEADER_RESTART,
    SERVER,
    SETTINGS,
    TABLES,
    TOKEN,
    Parameters,
    Result,
    run_module,
    settings_of,
)
from ..module_utils.observe import observe
from ..module_utils.plan import PLANNERS, Declared, Plan
from ..module_utils.server import Server

SWITCHES = {
    "install_packages": True,
    "restart": True,
    "allow_pending_changes": False,
    "allow_low_memory": False,
}
OPTIONS = {
    **SERVER,
    **SETTINGS,
    **TABLES,
    **TOKEN,
    **LEADER_RESTART,
    **{name: {"type": "bool", "default": default} for name, default in SWITCHES.items()},
    "goal": {"type": "str", "default": "rollout", "choices": list(PLANNERS)},
    "build": {"type": "str", "required": True},
    "stores": {"type": "list", "elements": "raw", "default": []},
    "compiles_here": {"type": "bool", "default": True},
    "pg_config": {"type": "path"},
}


def result_of(plan: Plan, check_mode: bool) -> Result:
    return {
        "changed": check_mode and bool(plan.steps),
        "steps": list(plan.steps),
        "description": plan.describe(),
        "notes": plan.notes,
        "packages": plan.packages,
        "preloads_cron": plan.preloads_cron,
        "pending_restart": plan.pending_restart,
    }


def work(parameters: Parameters, check_mode: bool) -> Result:
    server, goal = Server(parameters["server"]), parameters["goal"]
    declared = Declared(
        database=server.database,
        build=parameters["build"],
        settings=settings_of(parameters),
        tables=table_list.parse(parameters["tables"]),
        tables_exclusive=parameters["exclusive"],
        stores=store_list.parse(parameters["stores"]),
        leader_restart=parameters["leader_restart"],
        **{name: parameters[name] for name in SWITCHES},
    )
    server.endpoint = server.endpoint.for_reading()
    token = resp_token.checked(parameters["token"])
    observed = observe(
        server,
        declared.tables,
        goal == "rollback",
        declared.settings,
        token,
        declared.stores if goal == "rollout" else None,
    )
    pg_config = Path(parameters["pg_config"] or observed.layout.bindir / "pg_config")
    if goal == "rollout" and parameters["compiles_here"]:
        observed = replace(observed, tools=Toolchain(pg_config, observed.layout.major).inspect())
    plan = PLANNERS[goal](observed, declared)
    if not HAS_PSYCOPG:
        if not (declared.install_packages and observed.platform.has_apt):
            plan.refusals.append(NO_PSYCOPG)
        plan.notes.append("The run first installs python3-psycopg.")
    token_file = resp_token.TokenFile(server.data_dir)
    member = Member(
        observed.replication,
        observed.patroni,
        libraries=pending.other_libraries(configure.staged_preload(observed.configuration), False) or [],
        slots=plan.slots,
        token_fingerprint=token_file.fingerprint(observed.replication.system_id),
        outruns_standbys=plan.outruns_standbys,
        inherited_extensions=plan.inherited_extensions,
        sweep_address=observed.stores.sweep_address(declared.stores) if observed.stores else None,
    )
    if plan.refusals:
        return {
            "failed": True,
            "msg": problems_text(list(dict.fromkeys(plan.refusals))),
            "member": asdict(member),
            "switches_off": plan.switches_off,
        }
    return {
        **result_of(plan, check_mode),
        "goal": goal,
        "members": list(observed.patroni.members) if observed.patroni else [],
        "switches_off": plan.switches_off,
        "member": asdict(member),
        "token_file": str(token_file.path),
        "diff": plan.diff,
        "target": {
            "major": observed.layout.major,
            "platform": observed.platform.name,
            "pg_config": str(pg_config),
        },
    }


if __name__ == "__main__":
    run_module(work, OPTIONS)
