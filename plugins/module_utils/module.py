"""What all our modules have in common: the options that find the server, and how failure is reported."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from . import settings
from .errors import Failure, raise_all

Result = dict[str, Any]
Parameters = Mapping[str, Any]

SERVER = {
    "server": {
        "type": "dict",
        "required": True,
        "options": {
            "database": {"type": "str", "required": True},
            "socket_dir": {"type": "path", "default": "/var/run/postgresql"},
            "port": {"type": "int", "default": 5432},
            "user": {"type": "str", "default": "postgres"},
            "service_manager": {"type": "str", "default": "auto", "choices": ["auto", "systemd", "pg_ctl"]},
            "systemd_unit": {"type": "str"},
            "patroni_url": {"type": "str"},
            "patroni_ca_file": {"type": "path"},
            "patroni_cert_file": {"type": "path"},
            "patroni_key_file": {"type": "path"},
            "state_dir": {"type": "path"},
            "run": {"type": "str"},
            "run_lease_seconds": {"type": "int", "default": 300},
        },
    }
}
STATE = {"state": {"type": "str", "default": "present", "choices": ["present", "absent"]}}
SETTINGS = {"settings": {"type": "dict", "default": {}}}
CRON = {"cron": {"type": "bool", "default": False}}
MEMBERS = {"members": {"type": "list", "elements": "str", "default": []}}
LEADER_RESTART = {
    "leader_restart": {
        "type": "str",
        "default": settings.LEADER_RESTARTS[0],
        "choices": list(settings.LEADER_RESTARTS),
    }
}
TOKEN = {"token": {"type": "str", "no_log": True}}
TABLES = {
    "tables": {"type": "list", "elements": "raw", "default": []},
    "exclusive": {"type": "bool", "default": False},
}
PATIENCE = {
    "lock_timeout_ms": {"type": "int", "default": 100},
    "retry_seconds": {"type": "int", "default": 60},
}


def run_module(work: Callable[[Parameters, bool], Result], options: dict[str, Any], **rules: Any) -> None:
    """`work` gets the parameters and whether this is check mode."""
    module = AnsibleModule(options, supports_check_mode=True, **rules)
    try:
        result = work(module.params, module.check_mode)
    except Failure as error:
        module.fail_json(msg=str(error))
    except OSError as error:
        module.fail_json(msg=f"{error}. Check that the play becomes root, and that the disk is not full.")
    for warning in result.pop("warnings", []):
        module.warn(warning)
    if result.pop("failed", False):
        module.fail_json(**result)
    module.exit_json(**result)


def settings_of(parameters: Parameters) -> dict[str, str]:
    values = settings.as_text({**parameters["settings"], "database": parameters["server"]["database"]})
    raise_all(settings.problems(values))
    return settings.completed(values)


def lines_diff(heading: str, before: list[str], after: list[str]) -> dict[str, str]:
    texts = {
        side: "".join(f"{line}\n" for line in lines) for side, lines in (("before", before), ("after", after))
    }
    return {**texts, "before_header": heading, "after_header": heading}
