#!/usr/bin/python
DOCUMENTATION = r"""
module: config
short_description: Add the cache to a server's configuration, or take it out
description:
  - Edits C(shared_preload_libraries) where it is set today, adding or removing only our entry, and keeps our
    settings in C(pg_local_cache.conf) beside C(postgresql.conf).
  - With RESP on, that file also raises C(max_worker_processes) by the number of workers.
  - Rehearses first what will need a restart, and reloads for what does not. Never restarts.
author: The pg_local_cache project
extends_documentation_fragment:
  - pg_local_cache.lifecycle.server
  - pg_local_cache.lifecycle.server.settings
options:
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
files:
  description: The files that were edited.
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

from ..module_utils import configure
from ..module_utils.errors import Failure, listing, raise_all
from ..module_utils.module import (
    SERVER,
    SETTINGS,
    STATE,
    Parameters,
    Result,
    changing,
    run_module,
    settings_of,
)
from ..module_utils.observe import observe_slots
from ..module_utils.rehearsal import rehearse
from ..module_utils.server import Server
from ..module_utils.settings import Setup
from ..module_utils.system import wait_until

OPTIONS = {**SERVER, **SETTINGS, **STATE}
RELOAD_SECONDS = 10


def reload(server: Server, wanted: Setup) -> None:
    with server.cluster_session() as session:
        session.value("SELECT pg_reload_conf()")
    if not wait_until(lambda: not server.running().reload_reasons(wanted), RELOAD_SECONDS, interval=0.05):
        reasons = listing(server.running().reload_reasons(wanted))
        raise Failure(f"The reload did not {reasons}. The server's log says why.")


def work(parameters: Parameters, check_mode: bool) -> Result:
    with changing(parameters, check_mode) as server:
        settings = settings_of(parameters) if parameters["state"] == "present" else None
        configuration, running = server.configuration(), server.running()
        raise_all(configure.obstacles(configuration, server.postmaster().launch().settings, settings))
        slots, wanted = observe_slots(server), Setup()
        if settings is not None:
            raise_all(slots.problems(settings, unready_standbys=[]))
            wanted = server.expected(server.installed_build(), slots.added_to(settings))
        edits = configure.edits_for(configuration, settings, slots.value_for(settings))
        needs_reload, pending = bool(running.reload_reasons(wanted)), running.restart_reasons(wanted)
        if edits and not check_mode:
            if pending:
                rehearse(server, settings)
            server.remember()
            # Read again, so that an ALTER SYSTEM during the rehearsal is not written over.
            latest = server.configuration()
            configure.write(latest, configure.edits_for(latest, settings, slots.value_for(settings)))
        if needs_reload and not check_mode:
            reload(server, wanted)
    return {
        "changed": bool(edits) or needs_reload,
        "files": [str(path) for path in edits],
        "reloaded": needs_reload,
        "pending_restart": pending,
        "diff": configure.diff(configuration, edits),
    }


if __name__ == "__main__":
    run_module(work, OPTIONS)
