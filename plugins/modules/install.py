#!/usr/bin/python
DOCUMENTATION = r"""
module: install
short_description: Put a build into a server's installation, or delete it
description:
  - Checks the archive, loads its library once beside the running server with the given settings, and only
    then renames each file into place. The build that it replaces is kept, for a restart that is undone.
  - Files are deleted only when this cluster no longer needs them, and stay while another cluster does.
author: The pg_local_cache project
extends_documentation_fragment:
  - pg_local_cache.lifecycle.server
  - pg_local_cache.lifecycle.server.settings
  - pg_local_cache.lifecycle.server.cron
options:
  state:
    description: >-
      Whether this cluster has a claim on the files. V(running) puts back the build that the server runs,
      unless another cluster shares the installation.
    type: str
    default: present
    choices: [present, absent, running]
  artifact:
    description: An archive on the controller, made by M(pg_local_cache.lifecycle.build).
    type: path
  checksum:
    description: Its SHA-256. By default the one in the file beside it.
    type: str
"""

EXAMPLES = r"""
- name: Install the build
  pg_local_cache.lifecycle.install:
    server: {database: app}
    artifact: "{{ built.artifact }}"
"""

RETURN = r"""
build:
  description: The build that is installed.
  type: str
  returned: when O(state=present)
summary:
  description: What was deleted or kept.
  type: list
  elements: str
  returned: when O(state=absent)
"""

from pathlib import Path

from ..module_utils import artifact
from ..module_utils.changing import changing
from ..module_utils.errors import Failure, listing
from ..module_utils.installation import foreign_build_problem
from ..module_utils.module import (
    CRON,
    SERVER,
    SETTINGS,
    STATE,
    Parameters,
    Result,
    lines_diff,
    run_module,
    settings_of,
)
from ..module_utils.rehearsal import rehearse
from ..module_utils.server import Server
from ..module_utils.uninstall import uninstall

OPTIONS = {
    **SERVER,
    **SETTINGS,
    **CRON,
    "state": {**STATE["state"], "choices": ["present", "absent", "running"]},
    "artifact": {"type": "path"},
    "checksum": {"type": "str"},
}


def add(server: Server, parameters: Parameters, check_mode: bool) -> Result:
    """The action plugin has copied `artifact` to this host."""
    archive = Path(parameters["artifact"])
    if artifact.checksum(content := archive.read_bytes()) != parameters["checksum"]:
        raise Failure(f"{archive.name} does not match its checksum. Delete it, so that it is built again.")
    files, settings = artifact.unpack(content), settings_of(parameters)
    build = artifact.build_id_of_library(files.get(artifact.LIBRARY_FILE, b""))
    if build is None:
        raise Failure(
            f"{archive.name} holds no build of pg_local_cache. Delete it, so that it is built again."
        )
    with server.installation.exclusive():
        installed = server.installation.inspect()
        if installed.foreign_library:
            raise Failure(foreign_build_problem(installed.foreign_library))
        if installed.build != build and not check_mode:
            with server.installation.candidate(files[artifact.LIBRARY_FILE]) as library:
                rehearse(server, settings, library, parameters["cron"])
            server.remember()
            server.installation.install(files)
    diff = lines_diff(str(server.installation.library), [installed.build] if installed.build else [], [build])
    return {"changed": installed.build != build, "build": build, "diff": diff}


def remove(server: Server, check_mode: bool) -> Result:
    had_state = server.state_file.read() is not None
    deleted, users = uninstall(server, check_mode)
    files = f"The files stay for {listing(users)}." if users else "Its files are deleted."
    summary = ["Verified: no database has the extension, and the server does not load the library.", files]
    return {
        "changed": had_state or bool(deleted),
        "summary": summary,
        "diff": lines_diff("files", deleted, []),
    }


def withdraw(server: Server, check_mode: bool) -> Result:
    installation, build = server.installation, server.running().build
    is_shared = installation.other_users(server.state_directory, server.data_dir)
    if build is None or is_shared or installation.inspect().build == build:
        return {"changed": False}
    if not check_mode:
        installation.restore(build)
    return {"changed": True, "build": build}


def work(parameters: Parameters, check_mode: bool) -> Result:
    with changing(parameters, check_mode) as server:
        if parameters["state"] == "absent":
            return remove(server, check_mode)
        if parameters["state"] == "running":
            return withdraw(server, check_mode)
        return add(server, parameters, check_mode)


if __name__ == "__main__":
    run_module(work, OPTIONS, required_if=[("state", "present", ["artifact"])])
