#!/usr/bin/python
DOCUMENTATION = r"""
module: exporters
short_description: Run the exporters of a server's metrics, or remove them
description:
  - Runs the distribution's postgres_exporter and node_exporter under units of their own, and scrapes both.
    On a primary it also provides the role and the functions that the first one uses.
  - Removal needs no options. It works from what the host remembers.
author: The pg_local_cache project
extends_documentation_fragment: pg_local_cache.lifecycle.server
options:
  state:
    description: Whether the exporters run. With V(left) they stay as they are, and O(left) is forgotten.
    type: str
    default: present
    choices: [present, absent, left]
  address:
    description: The IP address to listen on.
    type: str
    default: 127.0.0.1
  port:
    description: The port of postgres_exporter. node_exporter takes the next.
    type: int
    default: 19187
  install_packages:
    description: Whether apt may install an exporter that is missing.
    type: bool
    default: true
  prometheus:
    description: The C(host), C(config) and C(instance) of a Prometheus that is about to get the targets.
    type: dict
  left:
    description: Those of RV(former) that no longer have the targets.
    type: list
    elements: dict
    default: []
"""

EXAMPLES = r"""
- name: Offer the metrics to a private network
  pg_local_cache.lifecycle.exporters:
    server: {database: app}
    address: 10.0.0.5
"""

RETURN = r"""
changes:
  description: What was done, in sentences.
  type: list
  elements: str
  returned: success
former:
  description: Each Prometheus that was given the targets and should no longer have them.
  type: list
  elements: dict
  returned: success
network:
  description: Tells this host's loopback from that of other hosts.
  type: str
  returned: success
"""

from functools import partial

from ..module_utils import catalog, exporters, monitor_role
from ..module_utils.actions import Action, host_turn, perform
from ..module_utils.changing import changing
from ..module_utils.database import HAS_PSYCOPG, NO_PSYCOPG
from ..module_utils.exporter_endpoint import Endpoint, network_identity
from ..module_utils.exporter_record import Records
from ..module_utils.module import SERVER, Parameters, Result, run_module
from ..module_utils.server import Server

OPTIONS = {
    **SERVER,
    "state": {"type": "str", "default": "present", "choices": ["present", "absent", "left"]},
    "address": {"type": "str", "default": "127.0.0.1"},
    "port": {"type": "int", "default": 19187},
    "install_packages": {"type": "bool", "default": True},
    "prometheus": {"type": "dict"},
    "left": {"type": "list", "elements": "dict", "default": []},
}


def provide(server: Server, records: Records, parameters: Parameters, check_mode: bool) -> Result:
    endpoint = Endpoint(parameters["address"], parameters["port"])
    with server.cluster_session() as session:
        catalog.require_database(session, server.database)
    if not endpoint.is_loopback:
        monitor_role.require_no_trust(server)
    in_database = monitor_role.provide(server)
    awaits_primary = bool(in_database) and not server.takes_writes()
    on_host = exporters.provide(
        server, records, endpoint, parameters["prometheus"], parameters["install_packages"]
    )
    result = perform("Exporters", on_host if awaits_primary else in_database + on_host, check_mode)
    if not check_mode:
        exporters.verify(endpoint, can_query=not awaits_primary)
        if awaits_primary:
            result["warnings"] = ["This standby's metrics start once its primary has monitoring too."]
    return result


def forget(records: Records, left: list[dict[str, str]], check_mode: bool) -> Result:
    saving = partial(records.save, records.own.after_leaving(left))
    actions = [Action(f"record that {each['host']} no longer has the targets", saving) for each in left]
    return perform("Exporters", actions, check_mode)


def work(parameters: Parameters, check_mode: bool) -> Result:
    if check_mode and not HAS_PSYCOPG:
        return {"changed": False, "changes": [], "former": [], "network": network_identity()} | (
            {"warnings": [NO_PSYCOPG]} if parameters["state"] == "present" else {}
        )
    with changing(parameters, check_mode) as server, host_turn():
        records = Records(server)
        if parameters["state"] == "present":
            result = provide(server, records, parameters, check_mode)
        elif parameters["state"] == "absent":
            result = perform("Exporters", exporters.remove(server, records), check_mode)
        else:
            result = forget(records, parameters["left"], check_mode)
    places = records.own.prometheus_places if parameters["state"] == "absent" else records.own.registrations
    former = [each for each in places if each != parameters["prometheus"]]
    return {**result, "former": former, "network": network_identity()}


if __name__ == "__main__":
    run_module(work, OPTIONS)
