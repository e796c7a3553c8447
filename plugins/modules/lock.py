#!/usr/bin/python
DOCUMENTATION = r"""
module: lock
short_description: Keep other runs off a server
description:
  - Takes or releases the run lock, and never reports a change. Works without psycopg, and while a server that
    was rolled out to is down.
  - The lock of a run that died is taken over at once from the same controller, and otherwise when its lease
    ends. A restart that such a run began is waited for.
author: The pg_local_cache project
extends_documentation_fragment: pg_local_cache.lifecycle.server
options:
  state:
    description: Whether the run named in O(server.run) holds the lock.
    type: str
    default: present
    choices: [present, absent]
  dead_run:
    description: A holder that is known to have died.
    type: str
"""

EXAMPLES = r"""
- name: Take the run lock
  pg_local_cache.lifecycle.lock:
    server: {database: app, run: nightly}
"""

RETURN = r"""
holder:
  description: The run that has the lock.
  type: str
  returned: when it is another
interrupted_restart:
  description: Whether an earlier run left a restart unfinished.
  type: bool
  returned: when O(state=present)
missing_packages:
  description: What apt has to install before the other modules can work.
  type: list
  elements: str
  returned: when O(state=present)
"""

from importlib.util import find_spec

from ..module_utils.errors import Failure
from ..module_utils.location import Location
from ..module_utils.module import SERVER, STATE, Parameters, Result, run_module
from ..module_utils.state import RunLock, StateDirectory
from ..module_utils.system import Platform

OPTIONS = {**SERVER, **STATE, "dead_run": {"type": "str"}}


def work(parameters: Parameters, check_mode: bool) -> Result:
    options = parameters["server"]
    if not options["run"]:
        raise Failure("The lock needs a name for the run in server.run.")
    if parameters["state"] == "absent":
        # Found by the run's name, since the server may be gone by now.
        for file in [] if check_mode else StateDirectory.at(options["state_dir"]).files():
            RunLock(file).release(options["run"])
        return {"changed": False}
    platform, server = Platform.of_this_host(), Location(options)
    if not check_mode:
        try:
            server.lock.acquire(options["run"], options["run_lease_seconds"], parameters["dead_run"])
        except Failure as error:
            return {"failed": True, "msg": str(error), "holder": server.lock.holder()}
    return {
        "changed": False,
        "interrupted_restart": server.interrupted_restart() is not None,
        "missing_packages": ["python3-psycopg"] if platform.has_apt and not find_spec("psycopg") else [],
    }


if __name__ == "__main__":
    run_module(work, OPTIONS)
