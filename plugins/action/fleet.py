"""Judges the hosts' plans together, hands out the rounds, and reports. Runs once for all hosts."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..module_utils.errors import Failure, listing, problems_text
from ..module_utils.membership import Member
from ..plugin_utils import fleet, run_report, terminal
from ..plugin_utils.action import Action, Result, run_directory
from ..plugin_utils.fleet import Cluster, Host
from ..plugin_utils.rounds import Rounds


@dataclass
class Progress:
    """Each task runs in a process of its own, so this waits in the run's private directory."""

    rounds: Rounds
    # Cluster and role by host.
    places: dict[str, tuple[str, str]]
    steps: dict[str, list[str]]
    last_turns: list[str] = field(default_factory=list)


def _host(name: str, hostvars: Any, is_alive: bool) -> Host | None:
    registered = hostvars.raw_get(name)
    plan, declared = registered.get("preflight_plan", {}), registered.get("preflight_declared", {})
    if "member" not in plan:
        return None
    token = str(hostvars[name].get("pg_local_cache_resp_token") or "").strip()
    return Host(
        name,
        Member.load(plan["member"]),
        {**declared["variables"], "source_dir": declared["build"], "resp_token": token and hash(token)},
        steps=list(plan.get("steps", [])),
        leaves_restart_pending=bool(plan.get("pending_restart")),
        is_refused=not is_alive,
    )


def _order_notes(rounds: Rounds) -> dict[str, list[str]]:
    batches, notes = rounds.batches(), {}
    for number, batch in enumerate(batches):
        for run in batch:
            turns = [stage.hosts[0] for stage in run.queue if stage.action == "restart"]
            place = f"is in batch {number} of {len(batches) - 1}" if number else "is the canary"
            sentences = [f"Cluster {run.name} {place}."] * (len(batches) > 1)
            sentences += [f"Its members go in this order: {listing(turns, 20)}."] * (len(turns) > 1)
            notes.update(dict.fromkeys(run.hosts, sentences))
    return notes


class ActionModule(Action):
    _requires_connection = False

    @property
    def _file(self) -> Path:
        return run_directory() / f"fleet-{self._task.get_play()._uuid}"

    def _load(self) -> Progress | None:
        return pickle.loads(self._file.read_bytes()) if self._file.exists() else None

    def work(self, arguments: dict[str, Any], task_vars: dict[str, Any]) -> Result:
        everyone, alive = task_vars["ansible_play_hosts_all"], set(task_vars["ansible_play_hosts"])
        failed, hostvars = {host for host in everyone if host not in alive}, task_vars["hostvars"]
        if arguments["step"] == "judge":
            return {"changed": False, **self._judge(arguments["goal"], everyone, failed, hostvars)}
        if arguments["step"] == "next":
            return {"changed": False, **self._next(failed, hostvars)}
        self._report(everyone, failed, hostvars)
        return {"changed": False}

    def _judge(self, goal: str, everyone: list[str], failed: set[str], hostvars: Any) -> Result:
        hosts = [host for name in everyone if (host := _host(name, hostvars, name not in failed))]
        clusters = fleet.clusters_of(hosts)
        refusals: dict[str, str] = {}
        accepted: list[Cluster] = []
        for cluster in clusters:
            if problems := fleet.refusals(cluster, goal):
                refusals.update({host.name: problems_text(problems) for host in cluster.hosts})
            else:
                accepted.append(cluster)
        declared = {
            name: hostvars.raw_get(name).get("preflight_declared", {}).get("variables") for name in everyone
        }
        lost_canaries = [
            name
            for name, each in declared.items()
            if each and each["canary"] and (name in failed or name in refusals)
        ]
        batch_size = min(host.variables["batch_size"] for host in hosts)
        rounds = Rounds.of(accepted, goal, batch_size, lost_canaries)
        notes = _order_notes(rounds)
        sources: dict[str, str] = {}
        steps = {
            name: own
            for each in accepted
            for group in each.groups
            for name, own in fleet.steps_of(group).items()
        }
        for cluster in accepted if goal == "rollout" else []:
            sources |= fleet.token_sources(cluster)
        for name, source in sources.items():
            steps[name] = list(dict.fromkeys([*steps[name], "resp"]))
            notes[name] = [*notes.get(name, []), f"Take the RESP token from {source}."]
        places = {host.name: (cluster.name, host.role) for cluster in clusters for host in cluster.hosts}
        done = {host.name: host.steps + ["resp"] * (host.name in sources) for host in hosts}
        self._file.write_bytes(pickle.dumps(Progress(rounds, places, done)))
        return {
            "refusals": refusals,
            "notes": notes,
            "steps": steps,
            "token_sources": sources,
            "rounds": rounds.most(),
        }

    def _next(self, failed: set[str], hostvars: Any) -> Result:
        progress = self._load()
        if progress is None:
            raise Failure("The preflight role has to run first, in the same play.")
        results = {host: hostvars.raw_get(host).get("restart_result", {}) for host in progress.last_turns}
        orders = progress.rounds.next(
            failed, [host for host, result in results.items() if result.get("deferred")]
        )
        progress.last_turns = [host for host, order in orders.items() if order.action == "restart"]
        self._file.write_bytes(pickle.dumps(progress))
        return {
            "orders": {host: asdict(order) for host, order in orders.items()},
            "is_over": progress.rounds.is_over,
        }

    def _report(self, everyone: list[str], failed: set[str], hostvars: Any) -> None:
        progress, lines = self._load() or Progress(Rounds([], 1), {}, {}), []
        for host in everyone:
            registered = hostvars.raw_get(host)
            cluster, role = progress.places.get(host, ("", ""))
            lines.append(
                run_report.Line(
                    host,
                    cluster,
                    role,
                    steps=progress.steps.get(host, []),
                    leaves_restart_pending=bool(registered.get("preflight_plan", {}).get("pending_restart")),
                    has_failed=host in failed,
                    stopped_because=progress.rounds.stopped.get(host),
                    results=[
                        each
                        for each in registered.values()
                        if isinstance(each, Mapping) and "changed" in each
                    ],
                )
            )
        terminal.show(run_report.table(lines, self._task.check_mode))
