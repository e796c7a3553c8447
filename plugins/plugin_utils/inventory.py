"""A host's pg_local_cache_* variables, checked and converted on the controller."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from ansible.module_utils.common.validation import check_type_bool
from ansible.module_utils.common.yaml import yaml_load

from ..module_utils import resp_token, settings, store_list, table_list
from ..module_utils.errors import Failure, raise_all, suggestion

PREFIX = "pg_local_cache_"
COLLECTION = Path(__file__).resolve().parents[2]
# By role. Preflight declares the variables that have no role of their own.
SPECS: dict[str, dict[str, Any]] = {
    path.parents[1].name: yaml_load(path.read_text())["argument_specs"]["main"]
    for path in sorted(COLLECTION.glob("roles/*/meta/argument_specs.yml"))
}
OPTIONS: dict[str, dict[str, Any]] = {
    name: option
    for spec in [SPECS["preflight"], *SPECS.values()]
    for name, option in spec["options"].items()
    if name.startswith(PREFIX)
}
SETTING_OF = {settings.variable_of(name): name for name in settings.SETTINGS}
# Other numbers are durations, which may be zero, or settings, which have their own bounds.
_BOUNDS = {
    "pg_port": (1, 65535),
    "pgbouncer_port": (1, 65535),
    "resp_port": (1, 65535),
    "table_lock_timeout_ms": (1, 3600000),
    "exporter_port": (1024, 65534),
    "alert_memory_percent": (1, 100),
    "batch_size": (1, 100000),
    "start_timeout_seconds": (1, 604800),
    "pgbouncer_timeout_seconds": (1, 3600),
}
_DURATION = (0, 604800)


def _integer(name: str, value: object) -> int:
    if not re.fullmatch(r"[-+]?[0-9]+", str(value)):
        raise Failure(f"{PREFIX}{name} is {value}. Give a whole number, with no unit.")
    number, (low, high) = int(str(value)), _BOUNDS.get(name, _DURATION)
    if (name in _BOUNDS or PREFIX + name not in SETTING_OF) and not low <= number <= high:
        raise Failure(f"{PREFIX}{name} is {value}. Give a whole number from {low} to {high}.")
    return number


def _boolean(name: str, value: object) -> bool:
    try:
        return bool(check_type_bool(value))
    except TypeError:
        raise Failure(f"{PREFIX}{name} is {value}. Give true or false.") from None


def _list(name: str, value: object) -> list[object]:
    """An INI inventory and --extra-vars give a list as text, with or without brackets."""
    if isinstance(value, str) and value.startswith("["):
        try:
            value = yaml.safe_load(value)
        except yaml.YAMLError:
            raise Failure(f"{PREFIX}{name} is {value}, which is not a well-formed list.") from None
    elif isinstance(value, str):
        value = [item.strip() for item in re.findall(r'(?:"[^"]*"|[^,])+', value) if item.strip()]
    if not isinstance(value, list):
        raise Failure(f"{PREFIX}{name} must be a list, each entry starting with a dash.")
    return value


def _text(name: str, value: object) -> str:
    if isinstance(value, (bool, list, Mapping)):
        raise Failure(f"{PREFIX}{name} must be text. Put quotes around it.")
    return str(value)


_CONVERTERS = {"int": _integer, "bool": _boolean, "list": _list, "str": _text}


def _value(name: str, given: object, option: Mapping[str, Any]) -> object:
    value = given.strip() if isinstance(given, str) else given
    if value is None or value == "":
        if option.get("required"):
            raise Failure(f"{PREFIX}{name} is not set. {option['description']}")
        return option.get("default")
    converted = _CONVERTERS[option["type"]](name, value)
    if converted not in option.get("choices", [converted]):
        raise Failure(f"{PREFIX}{name} is {value}. Give one of {', '.join(option['choices'])}.")
    return converted


def _exposure_problems(values: Mapping[str, Any]) -> list[str]:
    address = values.get("resp_bind_address") or ""
    if values.get("resp_allow_remote") or not (
        values.get("resp_enabled") and settings.is_beyond_loopback(address)
    ):
        return []
    return [
        f"{PREFIX}resp_bind_address is {address}, so the token and the rows would cross the network without "
        f"TLS. Keep it on loopback behind a TLS proxy, or set {PREFIX}resp_allow_remote."
    ]


def read(variables: Mapping[str, object]) -> dict[str, Any]:
    """Values by short name, defaults filled in. Secrets are left out, since results are logged."""
    problems = [
        f"{name} is not a variable of this collection.{suggestion(name, OPTIONS)}"
        for name in sorted(set(variables) - set(OPTIONS))
    ]
    values: dict[str, Any] = {}
    for variable, option in OPTIONS.items():
        name = variable[len(PREFIX) :]
        try:
            if name == "resp_token":
                token = _value(name, variables.get(variable), option)
                resp_token.checked(None if token is None else str(token))
            elif not name.endswith("password"):
                values[name] = _value(name, variables.get(variable), option)
            if (
                name == "patroni_url"
                and values[name]
                and not re.fullmatch(r"https?://[^/@\s]+/?", values[name])
            ):
                raise Failure(f"{variable} must look like https://host:8008, with no login and no path.")
            if name == "tables":
                table_list.parse(values[name])
            elif name == "kv_stores":
                store_list.parse(values[name])
        except Failure as error:
            problems.append(str(error))
    given = {name: values.get(variable[len(PREFIX) :]) for variable, name in SETTING_OF.items()}
    declared = {name: value for name, value in given.items() if value is not None}
    raise_all(problems + settings.problems(settings.as_text(declared)) + _exposure_problems(values))
    if stores := store_list.parse(values["kv_stores"]):
        values["tables"] = table_list.entries(
            store_list.with_stores(table_list.parse(values["tables"]), stores)
        )
    # While RESP is off its settings are not written, so changing one costs no restart.
    unused = () if values["resp_enabled"] else settings.RESP_SETTINGS
    values["settings"] = {name: value for name, value in declared.items() if name not in unused}
    return values
