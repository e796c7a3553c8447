#!/usr/bin/python
DOCUMENTATION = r"""
module: resp
short_description: Provide the RESP endpoint's role and token, or remove those it no longer needs
description:
  - Creates the workers' role, except on a standby, and writes the token's file. A new token is in force at
    once.
  - Removes only what a rollout made, and never what the running workers or the given settings need.
author: The pg_local_cache project
extends_documentation_fragment:
  - pg_local_cache.lifecycle.server
  - pg_local_cache.lifecycle.server.settings
  - pg_local_cache.lifecycle.server.token
options:
  state:
    description: Whether to provide what the settings need, or to remove what they do not.
    type: str
    default: present
    choices: [present, absent]
"""

EXAMPLES = r"""
- name: Rotate the token
  pg_local_cache.lifecycle.resp:
    server: {database: app}
    settings: {port: 6380}
    token: "{{ vault_resp_token }}"
"""

RETURN = r"""
changes:
  description: What was done, in sentences.
  type: list
  elements: str
  returned: success
"""

from ..module_utils import resp, resp_token
from ..module_utils.changing import changing
from ..module_utils.errors import raise_all
from ..module_utils.module import (
    SERVER,
    SETTINGS,
    STATE,
    TOKEN,
    Parameters,
    Result,
    lines_diff,
    run_module,
    settings_of,
)
from ..module_utils.settings import Setup

OPTIONS = {**SERVER, **SETTINGS, **STATE, **TOKEN}


def work(parameters: Parameters, check_mode: bool) -> Result:
    declared, token = Setup(settings=settings_of(parameters)), resp_token.checked(parameters["token"])
    with changing(parameters, check_mode) as server:
        found = resp.observe(server, declared.settings, token)
        if parameters["state"] == "present":
            changes = found.needs(declared)
        else:
            changes = found.leftovers(declared, server.running())
        raise_all(changes.problems)
        if not check_mode:
            resp.apply(server, found, changes, token)
    done = changes.describe()
    return {"changed": bool(done), "changes": done, "diff": lines_diff("RESP", [], done)}


if __name__ == "__main__":
    run_module(work, OPTIONS)
