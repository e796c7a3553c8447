#!/usr/bin/python
DOCUMENTATION = r"""
module: build
short_description: Compile the extension and bring the result to the controller
description:
  - Compiles in a temporary directory and installs nothing. The host needs no running server.
  - A build that the controller already has is not compiled again, and the host is not contacted.
  - Check mode reports the packages that the host lacks.
author: The pg_local_cache project
options:
  source:
    description: The extension's source directory on the controller.
    type: path
    required: true
  build:
    description: The build id that the sources must have.
    type: str
  major:
    description: The major version of PostgreSQL to build for.
    type: int
    required: true
  platform:
    description: The platform to build for, which this host must be of.
    type: str
    required: true
  pg_config:
    description: The C(pg_config) on this host.
    type: path
    required: true
  install_packages:
    description: Whether, in check mode, tools that apt can install may be missing.
    type: bool
    default: false
  artifact_dir:
    description: A directory on the controller that keeps builds. By default they last for this run.
    type: path
"""

EXAMPLES = r"""
- name: Compile on the build host
  pg_local_cache.lifecycle.build:
    source: /srv/pg_local_cache/extension
    major: 17
    platform: debian13-x86_64
    pg_config: /usr/lib/postgresql/17/bin/pg_config
  delegate_to: builder
"""

RETURN = r"""
artifact:
  description: The archive on the controller. Its checksum is beside it, with the suffix C(.sha256).
  type: str
  returned: success
missing_packages:
  description: What apt has to install first.
  type: list
  elements: str
  returned: success
"""

import base64
from pathlib import Path

from ..module_utils import artifact
from ..module_utils.compiler import Toolchain
from ..module_utils.errors import Failure, raise_all
from ..module_utils.module import Parameters, Result, run_module
from ..module_utils.system import Platform

OPTIONS = {
    "source": {"type": "path", "required": True},
    "build": {"type": "str"},
    "major": {"type": "int", "required": True},
    "platform": {"type": "str", "required": True},
    "pg_config": {"type": "path", "required": True},
    "install_packages": {"type": "bool", "default": False},
    "artifact_dir": {"type": "path"},
}


def work(parameters: Parameters, check_mode: bool) -> Result:
    """The action plugin has replaced `source` with an archive on this host, and takes `content` away."""
    platform = Platform.of_this_host()
    if platform.name != parameters["platform"]:
        raise Failure(
            f"This build host is {platform.name}, and the server is {parameters['platform']}. "
            "Name a host of that platform in pg_local_cache_build_host."
        )
    toolchain = Toolchain(Path(parameters["pg_config"]), parameters["major"])
    tools = toolchain.inspect()
    raise_all(tools.problems(can_install=check_mode and parameters["install_packages"] and platform.has_apt))
    if check_mode:
        return {"changed": True, "missing_packages": tools.missing}
    files = toolchain.compile(artifact.unpack(Path(parameters["source"]).read_bytes()))
    return {
        "changed": True,
        "missing_packages": [],
        "content": base64.b64encode(artifact.pack(files)).decode(),
    }


if __name__ == "__main__":
    run_module(work, OPTIONS)
