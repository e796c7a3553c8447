#!/usr/bin/python
DOCUMENTATION = r"""
module: extension
short_description: Create, update or drop the extension
description:
  - Creates the extension in the cached database, or updates it. An update is refused until the server runs
    the library that goes with it.
  - Dropping covers every database of the cluster. It detaches one table at a time, never uses CASCADE, and
    changes nothing if anything depends on the extension.
  - Does nothing on a standby.
author: The pg_local_cache project
extends_documentation_fragment:
  - pg_local_cache.lifecycle.server
  - pg_local_cache.lifecycle.server.patience
options:
  state:
    description: Whether the extension is to exist.
    type: str
    default: present
    choices: [present, absent]
"""

EXAMPLES = r"""
- name: Create the extension
  pg_local_cache.lifecycle.extension:
    server: {database: app}
"""

RETURN = r"""
databases:
  description: The databases that were changed.
  type: list
  elements: str
  returned: success
"""

from ..module_utils import extension
from ..module_utils.changing import changing, on_primary, patience_of
from ..module_utils.errors import Failure, raise_all
from ..module_utils.module import PATIENCE, SERVER, STATE, Parameters, Result, lines_diff, run_module
from ..module_utils.server import Server

OPTIONS = {**SERVER, **STATE, **PATIENCE}


def add(server: Server, check_mode: bool) -> Result:
    with server.session() as session:
        found = extension.observe(session)
        raise_all(found.problems_creating())
        if found.version and not found.is_outdated:
            return {"changed": False, "databases": []}
        if server.running().build not in (None, server.installed_build()):
            raise Failure("The server still runs the previous library. Restart it first, with rollout.yml.")
        if not check_mode:
            extension.create_or_update(session, found)
    diff = lines_diff("version", [found.version] if found.version else [], [str(found.available_version)])
    return {"changed": True, "databases": [server.database], "diff": diff}


def remove(server: Server, parameters: Parameters, check_mode: bool) -> Result:
    found = extension.everywhere(server)
    raise_all([problem for each in found for problem in each.problems_dropping()])
    databases = [each.database for each in found]
    for database in [] if check_mode else databases:
        with server.session(database) as session:
            extension.drop(session, patience_of(parameters))
    return {"changed": bool(found), "databases": databases, "diff": lines_diff("databases", databases, [])}


@on_primary
def work(parameters: Parameters, check_mode: bool) -> Result:
    with changing(parameters, check_mode) as server:
        if parameters["state"] == "absent":
            return remove(server, parameters, check_mode)
        return add(server, check_mode)


if __name__ == "__main__":
    run_module(work, OPTIONS)
