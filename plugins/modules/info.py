#!/usr/bin/python
DOCUMENTATION = r"""
module: info
short_description: Describe a running PostgreSQL server and its cache
description:
  - Reads the server and its host, and changes nothing. The extension need not be installed.
author: The pg_local_cache project
extends_documentation_fragment: pg_local_cache.lifecycle.server
"""

EXAMPLES = r"""
- name: Look at the server
  pg_local_cache.lifecycle.info:
    server: {database: app}
  register: found
"""

RETURN = r"""
postgresql:
  description: >-
    C(major), C(platform), C(data_dir), C(config_file), C(bindir), C(service_manager), C(patroni), C(standby),
    C(standbys), C(databases) and C(shared_preload_libraries).
  type: dict
  returned: success
cache:
  description: C(installed_build), C(running_build), the C(settings) in force and C(extension_version).
  type: dict
  returned: success
tables:
  description: The attached tables by name, each with its C(options), C(key_columns) and C(unserved_because).
  type: dict
  returned: success
pending:
  description: C(errors) in the configuration, and others' changes that apply C(on_restart) or C(on_reload).
  type: dict
  returned: success
"""

from dataclasses import asdict

from ..module_utils.module import SERVER, Parameters, Result, run_module
from ..module_utils.observe import observe
from ..module_utils.server import Server

OPTIONS = SERVER


def work(parameters: Parameters, check_mode: bool) -> Result:
    server = Server(parameters["server"])
    observed = observe(server)
    database = observed.database
    return {
        "changed": False,
        "postgresql": {
            "major": observed.layout.major,
            "platform": observed.platform.name,
            "data_dir": str(server.data_dir),
            "config_file": str(observed.layout.config_file),
            "bindir": str(observed.layout.bindir),
            "service_manager": None if observed.manager.obstacle else str(observed.manager),
            "patroni": observed.patroni is not None,
            "standby": observed.is_standby,
            "standbys": [each.description for each in observed.replication.standbys],
            "databases": observed.databases,
            "shared_preload_libraries": observed.running_preload,
        },
        "cache": {
            "installed_build": observed.installed.build,
            "running_build": observed.running.build,
            "settings": observed.running.settings,
            "extension_version": database.extension.version if database else None,
        },
        "tables": {str(name): asdict(each) for name, each in database.attached.items()} if database else {},
        "pending": asdict(observed.pending),
    }


if __name__ == "__main__":
    run_module(work, OPTIONS)
