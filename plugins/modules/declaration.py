#!/usr/bin/python
DOCUMENTATION = r"""
module: declaration
short_description: Read and check a host's pg_local_cache variables
description:
  - Runs on the controller. Converts every C(pg_local_cache_*) variable to its type, fills in defaults, and
    reports all unknown names and bad values at once.
author: The pg_local_cache project
"""

EXAMPLES = r"""
- name: Read the inventory
  pg_local_cache.lifecycle.declaration:
  register: declared
"""

RETURN = r"""
variables:
  description: Every variable but secrets, named without its prefix. C(settings) repeats the settings.
  type: dict
  returned: success
server:
  description: The C(server) option for the other modules, with a new name for this run.
  type: dict
  returned: success
build:
  description: The build id of the extension's sources.
  type: str
  returned: success
"""
