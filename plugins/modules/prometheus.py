#!/usr/bin/python
DOCUMENTATION = r"""
module: prometheus
short_description: Give a Prometheus one server's scrape targets and the alert rules, or take them away
description:
  - Runs on the Prometheus host. It never edits the configuration of a Prometheus that it did not install.
    The rules are checked with promtool first, and the targets are scraped once.
  - The rules and the dashboard go with the last server's targets.
author: The pg_local_cache project
options:
  state:
    description: Whether Prometheus has this server's targets.
    type: str
    default: present
    choices: [present, absent]
  config:
    description: Prometheus's configuration file.
    type: path
    default: /etc/prometheus/prometheus.yml
  instance:
    description: The server's name, which becomes the label C(instance).
    type: str
    required: true
  state_dir:
    description: Where the host remembers that Prometheus was installed.
    type: path
  exporters:
    description: Where the server's exporters listen.
    type: dict
    suboptions:
      address:
        description: Their IP address.
        type: str
        required: true
      port:
        description: The first of their ports.
        type: int
        required: true
      host:
        description: The name to reach them by if they listen on all addresses.
        type: str
        required: true
      network:
        description: As the exporters module returns it.
        type: str
        required: true
  install:
    description: Whether to install Prometheus if O(config) does not exist.
    type: bool
    default: false
  uninstall:
    description: Whether a Prometheus that this module installed goes once it has no targets. Its data stays.
    type: bool
    default: false
  rules:
    description: The text of the alert rules.
    type: str
  after_seconds:
    description: How long a fault lasts before its alert fires.
    type: int
    default: 120
  memory_percent:
    description: The use of memory that raises an alert.
    type: int
    default: 90
  runbook_url:
    description: The page that alerts link to.
    type: str
    default: docs/runbook.md
  dashboard:
    description: The text of the dashboard, for a Grafana on this host.
    type: str
  provisioning:
    description: The text of the file that makes Grafana load it.
    type: str
"""

EXAMPLES = r"""
- name: Stop scraping a server that is gone
  pg_local_cache.lifecycle.prometheus:
    instance: db1
    state: absent
"""

RETURN = r"""
changes:
  description: What was done, in sentences.
  type: list
  elements: str
  returned: success
"""

from pathlib import Path

from ..module_utils.actions import Action, host_turn, perform
from ..module_utils.errors import Failure
from ..module_utils.exporter_endpoint import Endpoint, Listener, network_identity
from ..module_utils.module import STATE, Parameters, Result, run_module
from ..module_utils.prometheus import Prometheus, calibrated, provide_dashboard, targets_text
from ..module_utils.state import StateDirectory

OPTIONS = {
    **STATE,
    "config": {"type": "path", "default": "/etc/prometheus/prometheus.yml"},
    "instance": {"type": "str", "required": True},
    "state_dir": {"type": "path"},
    "exporters": {
        "type": "dict",
        "options": {
            "address": {"type": "str", "required": True},
            "port": {"type": "int", "required": True},
            "host": {"type": "str", "required": True},
            "network": {"type": "str", "required": True},
        },
    },
    "install": {"type": "bool", "default": False},
    "uninstall": {"type": "bool", "default": False},
    "rules": {"type": "str"},
    "after_seconds": {"type": "int", "default": 120},
    "memory_percent": {"type": "int", "default": 90},
    "runbook_url": {"type": "str", "default": "docs/runbook.md"},
    "dashboard": {"type": "str"},
    "provisioning": {"type": "str"},
}


def reachable_listeners(exporters: Parameters, check_mode: bool) -> list[Listener]:
    endpoint = Endpoint(exporters["address"], exporters["port"])
    is_same_host = exporters["network"] == network_identity()
    remedy = "Set pg_local_cache_exporter_address to an address that it can reach."
    # Scraping would be no proof: this host's loopback may have the exporters of another server.
    if endpoint.is_loopback and not is_same_host:
        raise Failure(f"The exporters listen on loopback, and Prometheus is on another host. {remedy}")
    listeners = endpoint.local_listeners() if is_same_host else endpoint.listeners(exporters["host"])
    try:
        for listener in [] if check_mode else listeners:
            listener.get()
    except Failure as error:
        raise Failure(
            f"The Prometheus host cannot scrape an exporter. {error} {remedy} Check firewalls."
        ) from error
    return listeners


def provide(prometheus: Prometheus, parameters: Parameters, listeners: list[Listener]) -> list[Action]:
    rules = calibrated(
        parameters["rules"],
        parameters["after_seconds"],
        parameters["memory_percent"],
        parameters["runbook_url"],
    )
    targets = targets_text(parameters["instance"], listeners)
    actions = prometheus.provide(parameters["instance"], targets, rules, parameters["install"])
    if parameters["dashboard"]:
        actions += provide_dashboard(parameters["dashboard"], parameters["provisioning"])
    return actions


def work(parameters: Parameters, check_mode: bool) -> Result:
    prometheus = Prometheus(Path(parameters["config"]), StateDirectory.at(parameters["state_dir"]).path)
    if parameters["state"] == "absent":
        with host_turn():
            actions = prometheus.remove(parameters["instance"], parameters["uninstall"])
            return perform("Prometheus", actions, check_mode)
    listeners = reachable_listeners(parameters["exporters"], check_mode)
    with host_turn():
        result = perform("Prometheus", provide(prometheus, parameters, listeners), check_mode)
    if not (check_mode or prometheus.running()):
        result["warnings"] = [
            f"No running Prometheus was seen to read {prometheus.config}. Start or reload it."
        ]
    return result


if __name__ == "__main__":
    run_module(
        work,
        OPTIONS,
        required_if=[("state", "present", ("exporters", "rules"))],
        required_together=[("dashboard", "provisioning")],
    )
