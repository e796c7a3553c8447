#!/usr/bin/python
DOCUMENTATION = r"""
module: config
short_description: Add the cache to a server's configuration, or take it out
description:
  - Edits C(shared_preload_libraries) where it is set today, adding or removing only our entry, and keeps our
    settings in C(pg_local_cache.conf) beside C(postgresql.conf).
  - Under Patroni it merges the same into the DCS, and waits for this member to apply it.
  - With RESP on, it also raises C(max_worker_processes) by the number of workers.
  - Rehearses first what will need a restart, and reloads for what does not. Never restarts.
author: The pg_local_cache project
extends_documentation_fragment:
  - pg_local_cache.lifecycle.server
  - pg_local_cache.lifecycle.server.settings
  - pg_local_cache.lifecycle.server.cron
  - pg_local_cache.lifecycle.server.members
options:
  only:
    description: >-
      V(rehearse) only proves that the server would start with these settings. V(switch_off) only turns the
      kill switch, and leaves all else as it is.
    type: str
    choices: [rehearse, switch_off]
  state:
    description: Whether the server is to load the cache.
    type: str
    default: present
    choices: [present, absent]
"""

EXAMPLES = r"""
- name: Turn the cache off at once
  pg_local_cache.lifecycle.config:
    server: {database: app}
    settings: {memory_budget_mb: 512, enabled: false}
"""

RETURN = r"""
places:
  description: The files that were edited, or the DCS.
  type: list
  elements: str
  returned: success
reloaded:
  description: Whether the configuration was reloaded.
  type: bool
  returned: success
pending_restart:
  description: What takes a restart to come into force.
  type: list
  elements: str
  returned: success
"""

from ..module_utils import configure, staging, worker_slots
from ..module_utils.changing import changing
from ..module_utils.errors import Failure, listing, raise_all
from ..module_utils.module import (
    CRON,
    MEMBERS,
    SERVER,
    SETTINGS,
    STATE,
    Parameters,
    Result,
    run_module,
    settings_of,
)
from ..module_utils.patroni_job import await_health
from ..module_utils.rehearsal import rehearse
from ..module_utils.server import Server
from ..module_utils.settings import SLOTS, Setup, Target
from ..module_utils.system import wait_until

OPTIONS = {
    **SERVER,
    **SETTINGS,
    **CRON,
    **MEMBERS,
    **STATE,
    "only": {"type": "str", "choices": ["rehearse", "switch_off"]},
}
RELOAD_SECONDS = 10


def reload(server: Server, wanted: Setup) -> None:
    with server.cluster_session() as session:
        session.value("SELECT pg_reload_conf()")
    if not wait_until(lambda: not server.running().reload_reasons(wanted), RELOAD_SECONDS, interval=0.05):
        reasons = listing(server.running().reload_reasons(wanted))
        raise Failure(f"The reload did not {reasons}. The server's log says why.")


def switch_off(server: Server, check_mode: bool) -> Result:
    configuration = server.configuration()
    settings = {**configure.staged_settings(configuration), "enabled": "off"}
    target = Target(settings, settings.get(SLOTS))
    places = staging.change_for(configuration, target).places
    if not check_mode:
        staging.write(server, target, server.configuration)
        reload(server, Setup(settings={"enabled": "off"}))
    return {"changed": True, "places": places, "reloaded": True, "pending_restart": []}


def work(parameters: Parameters, check_mode: bool) -> Result:
    with changing(parameters, check_mode) as server:
        if parameters["only"] == "switch_off":
            return switch_off(server, check_mode)
        settings = settings_of(parameters) if parameters["state"] == "present" else None
        cron = parameters["cron"] and settings is not None
        configuration, running = server.configuration(), server.running()
        raise_all(configure.obstacles(configuration, server.postmaster().launch().settings, settings))
        slots, wanted = worker_slots.observe(server, configuration, running), Setup()
        if settings is not None:
            raise_all(slots.problems(settings))
            wanted = server.expected(server.installed_build(), slots.added_to(settings), cron, configuration)
        if parameters["only"] == "rehearse":
            rehearse(server, settings, cron=cron)
            return {"changed": False, "places": [], "reloaded": False, "pending_restart": []}
        target = Target(settings, slots.value_for(settings), cron or None)
        change = staging.change_for(configuration, target)
        needs_reload, pending = bool(running.reload_reasons(wanted)), running.restart_reasons(wanted)
        if change.places and pending and not check_mode:
            rehearse(server, settings, cron=cron)
            # The plan may be old by now, and a member that has joined since lacks the library.
            if server.patroni:
                await_health(server.patroni, parameters["members"])
        # Another member may have written the DCS, and this one still has to apply it.
        if (change.places or server.patroni) and not check_mode:
            server.remember()
            staging.write(server, target, server.configuration)
        if needs_reload and not check_mode:
            reload(server, wanted)
    return {
        "changed": bool(change.places) or needs_reload,
        "places": change.places,
        "reloaded": needs_reload,
        "pending_restart": pending,
        "diff": change.diff,
    }


if __name__ == "__main__":
    run_module(work, OPTIONS)
