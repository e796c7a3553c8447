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
from ..plugin_utils.fleet import Host
from ..plugin_utils.rounds import Rounds


@dataclass
class Progress:
    """Each task runs in a process of its own, so this waits in the run's private directory."""

    rounds: Rounds
    lines: dict[str, run_report.Line]
    last_turns: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Play:
    hosts: list[str]
    failed: set[str]
    hostvars: Any

    def registered(self, host: str, name: str) -> Mapping[str, Any]:
        """Raw, since results hold no templates."""
        result: Mapping[str, Any] = self.hostvars.raw_get(host).get(name, {})
        return result

    def planned(self, name: str) -> Host | None:
        plan, declared = self.registered(name, "preflight_plan"), self.registered(name, "preflight_declared")
        if "member" not in plan:
            return None
        variables = self.hostvars[name]
        token = str(variables.get("pg_local_cache_resp_token") or "").strip()
        return Host(
            name,
            Member.load(plan["member"]),
            {
                **declared["variables"],
                "source_dir": declared["build"],
                "resp_token": token and hash(token),
                "machine": variables.get("ansible_host", name),
            },
            steps=list(plan.get("steps", [])),
            leaves_restart_pending=bool(plan.get("pending_restart")),
            is_refused=self.refusal(name) is not None,
        )

    def refusal(self, host: str) -> str | None:
        plan = self.registered(host, "preflight_plan")
        return (self.registered(host, "preflight_trial") if "steps" in plan else plan).get("msg")

    def own_refusals(self) -> dict[str, str]:
        return {host: refusal for host in self.hosts if (refusal := self.refusal(host))}

    def declared(self, host: str, variable: str) -> Any:
        return self.registered(host, "preflight_declared").get("variables", {}).get(variable)


def _order_notes(rounds: Rounds) -> dict[str, list[str]]:
    batches, notes = [batch for batch in rounds.batches if batch[0].restarts], {}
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
        block: Any = self._task._parent
        return run_directory() / f"fleet-{block._play._uuid}"

    def _load(self) -> Progress | None:
        return pickle.loads(self._file.read_bytes()) if self._file.exists() else None

    def work(self, arguments: dict[str, Any], task_vars: dict[str, Any]) -> Result:
        hosts = list(task_vars["ansible_play_hosts_all"])
        play = Play(hosts, set(hosts) - set(task_vars["ansible_play_hosts"]), task_vars["hostvars"])
        if arguments["step"] == "judge":
            return {"changed": False, **self._judge(play, arguments["goal"])}
        if arguments["step"] == "next":
            return {"changed": False, **self._next(play)}
        self._report(play)
        return {"changed": False}

    def _judge(self, play: Play, goal: str) -> Result:
        hosts = [host for host in map(play.planned, play.hosts) if host]
        refusals, accepted = play.own_refusals(), []
        steps: dict[str, list[str]] = {}
        sources: dict[str, str] = {}
        lines, seen = {}, {host.name for host in hosts}
        silent = {host: play.declared(host, "database") for host in play.hosts if host not in seen}
        for cluster in fleet.clusters_of(hosts):
            database = cluster.hosts[0].variables["database"]
            suspects = [host for host, declared in silent.items() if declared in (None, database)]
            if problems := fleet.refusals(cluster, goal, suspects):
                refusals = {host.name: problems_text(problems) for host in cluster.hosts} | refusals
            else:
                accepted.append(cluster)
                sources |= fleet.token_sources(cluster) if goal == "rollout" else {}
                steps |= fleet.steps_of(cluster)
            for host in cluster.hosts:
                own = host.steps + ["resp"] * (host.name in sources)
                lines[host.name] = run_report.Line(
                    host.name, cluster.name, host.role, own, host.leaves_restart_pending
                )
        lost_canaries = [host for host in {*play.failed, *refusals} if play.declared(host, "canary")]
        batch_size = min((host.variables["batch_size"] for host in hosts), default=1)
        rounds = Rounds.of(accepted, goal, batch_size, sorted(lost_canaries))
        notes = _order_notes(rounds)
        for name, source in sources.items():
            steps[name] = list(dict.fromkeys([*steps[name], "resp"]))
            notes[name] = [*notes.get(name, []), f"Take the RESP token from {source}."]
        self._file.write_bytes(pickle.dumps(Progress(rounds, lines)))
        return {
            "refusals": refusals,
            "notes": notes,
            "steps": steps,
            "token_sources": sources,
            "rounds": rounds.most(),
        }

    def _next(self, play: Play) -> Result:
        progress = self._load()
        if progress is None:
            raise Failure("The preflight role has to run first, in the same play.")
        deferred = [
            host for host in progress.last_turns if play.registered(host, "restart_result").get("deferred")
        ]
        orders = progress.rounds.next(play.failed, deferred)
        progress.last_turns = [host for host, order in orders.items() if order.action == "restart"]
        self._file.write_bytes(pickle.dumps(progress))
        return {
            "orders": {host: asdict(order) for host, order in orders.items()},
            "is_over": progress.rounds.is_over,
        }

    def _report(self, play: Play) -> None:
        progress = self._load() or Progress(Rounds([]), {})
        lines = [progress.lines.get(host) or run_report.Line(host) for host in play.hosts]
        for line in lines:
            registered = play.hostvars.raw_get(line.host).values()
            line.results = [each for each in registered if isinstance(each, Mapping) and "changed" in each]
            line.has_failed = line.host in play.failed
            line.stopped_because = progress.rounds.stopped.get(line.host)
        terminal.show(run_report.table(lines, self._task.check_mode))
