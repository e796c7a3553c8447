"""Monitoring on the Prometheus host: a file of targets for each cluster, and what all clusters share."""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote

from .actions import Action, Files, delete, outdated, write_public
from .errors import Failure, listing
from .exporter_endpoint import JOBS, Listener
from .prometheus_package import CONFIG, PackagedPrometheus
from .system import processes, run

DIRECTORY = "pg_local_cache"
# Patterns, since Prometheus accepts one that matches nothing: its configuration stays valid without us.
RULES_PATTERN, TARGETS_PATTERN = f"{DIRECTORY}/*.rules.yml", f"{DIRECTORY}/*.json"
CONFIGURATION_LINES = f"""rule_files:
  - {RULES_PATTERN}
scrape_configs:
  - job_name: pg_local_cache
    file_sd_configs:
      - files: [{TARGETS_PATTERN}]
        refresh_interval: 30s
"""
GRAFANA = Path("/etc/grafana")
DASHBOARD = GRAFANA / DIRECTORY / "dashboard.json"
PROVISIONING = GRAFANA / "provisioning/dashboards/pg_local_cache.yml"


def calibrated(rules: str, after_seconds: int, memory_percent: int, runbook_url: str) -> str:
    """The shipped file is valid as it stands, with the defaults that are replaced here."""
    if not 1 <= memory_percent <= 100:
        raise Failure(
            f"pg_local_cache_alert_memory_percent is {memory_percent}. Give a number from 1 to 100."
        )
    # Prometheus reads an annotation as a template, and YAML has its own punctuation.
    url = quote(runbook_url.partition("#")[0], safe="%/:?&=@+~")
    rules = rules.replace("for: 120s", f"for: {after_seconds}s").replace(
        "100 > 90", f"100 > {memory_percent}"
    )
    return rules.replace('"docs/runbook.md#', f'"{url}#')


def targets_text(instance: str, listeners: Sequence[Listener]) -> str:
    groups = [
        {"targets": [str(listener)], "labels": {"job": job, "instance": instance}}
        for job, listener in zip(JOBS, listeners)
    ]
    return json.dumps(groups, indent=2) + "\n"


@dataclass(frozen=True)
class Prometheus:
    config: Path
    state_dir: Path

    @property
    def directory(self) -> Path:
        return self.config.parent / DIRECTORY

    @property
    def rules(self) -> Path:
        return self.directory / "alerts.rules.yml"

    @property
    def _reload_is_due(self) -> Path:
        return self.directory / ".reload"

    @property
    def _package(self) -> PackagedPrometheus:
        return PackagedPrometheus(self.config, CONFIGURATION_LINES, self.state_dir)

    def targets(self, instance: str) -> Path:
        return self.directory / f"{quote(instance, safe='')}.json"

    def running(self) -> list[int]:
        """The processes that read this file, under whatever name a container shows it."""
        found = []
        for process in processes():
            with suppress(OSError):
                if (process / "comm").read_text() == "prometheus\n":
                    named = re.search(rb"\0--config\.file[=\0]([^\0]+)", (process / "cmdline").read_bytes())
                    path = os.fsdecode(named[1]) if named else str(CONFIG)
                    if self.config.samefile(f"{process}/{'root' if path.startswith('/') else 'cwd'}/{path}"):
                        found.append(int(process.name))
        return found

    def _reload(self) -> None:
        for pid in self.running():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGHUP)

    def _validate(self, rules: str) -> None:
        if not shutil.which("promtool"):
            raise Failure("promtool, which checks the rules first, is not on root's PATH here. Install it.")
        with tempfile.TemporaryDirectory() as scratch:
            (candidate := Path(scratch, self.rules.name)).write_text(rules)
            try:
                run(["promtool", "check", "rules", candidate])
            except Failure as error:
                raise Failure(f"This Prometheus does not accept the alert rules. {error}") from error
        try:
            run(["promtool", "check", "config", self.config])
        except Failure as error:
            # Rules of ours that were damaged are about to be replaced.
            if self.rules.name not in str(error):
                raise Failure(
                    f"Prometheus could not reload {self.config}. Correct it first. {error}"
                ) from error

    def _require_mention(self) -> None:
        if not self.config.is_file():
            raise Failure(
                f"There is no {self.config} on the Prometheus host. Correct "
                "pg_local_cache_prometheus_config, or set pg_local_cache_prometheus_install."
            )
        text = re.sub(r"(?m)(^|\s)#.*", "", self.config.read_text(errors="replace"))
        if RULES_PATTERN not in text or TARGETS_PATTERN not in text:
            raise Failure(
                f"{self.config} is yours, and is not edited. Add these entries to its two lists, "
                f"and run again:\n{CONFIGURATION_LINES}"
            )

    def _write(self, files: Files) -> None:
        write_public({self._reload_is_due: "", **files})
        self._reload()
        delete(self._reload_is_due)

    def provide(self, instance: str, targets: str, rules: str, install: bool) -> list[Action]:
        changed = outdated({self.rules: rules, self.targets(instance): targets})
        if install and self._package.is_missing:
            validation = Action("check the rules with promtool", partial(self._validate, rules))
            actions = [self._package.install(), validation]
        else:
            actions = []
            self._require_mention()
            if changed:
                self._validate(rules)
        # Prometheus watches the targets itself, and a reload would put others' edits into force too.
        if self.rules in changed or self._reload_is_due.exists():
            sentence = f"write {listing(changed)}, and reload Prometheus" if changed else "reload Prometheus"
            actions.append(Action(sentence, partial(self._write, changed)))
        elif changed:
            actions.append(Action(f"write {listing(changed)}", partial(write_public, changed)))
        return actions

    def _delete_shared(self) -> None:
        delete(self.rules, self._reload_is_due)
        self._reload()

    def remove(self, instance: str, uninstall: bool) -> list[Action]:
        targets = self.targets(instance)
        actions = [Action(f"delete {targets}", partial(delete, targets))] if targets.exists() else []
        if set(self.directory.glob("*.json")) - {targets}:
            return actions
        if self.directory.exists():
            actions.append(Action(f"delete {self.rules}, and reload Prometheus", self._delete_shared))
            actions.append(
                Action(f"delete {self.directory}", partial(delete, then_if_empty=[self.directory]))
            )
        if DASHBOARD.exists() or PROVISIONING.exists():
            deletion = partial(delete, PROVISIONING, DASHBOARD, then_if_empty=[DASHBOARD.parent])
            actions.append(Action("delete the Grafana dashboard", deletion))
        return actions + (self._package.remove() if uninstall else [])


def provide_dashboard(dashboard: str, provisioning: str) -> list[Action]:
    """Only where Grafana is installed."""
    changed = (
        outdated({DASHBOARD: dashboard, PROVISIONING: provisioning}) if PROVISIONING.parent.is_dir() else {}
    )
    return [Action(f"write {listing(changed)}", partial(write_public, changed))] if changed else []
