"""The distribution's Prometheus, for a host that has none."""

from __future__ import annotations

import shutil
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from . import resp_port
from .actions import Action, outdated, write_public
from .errors import Failure, listing
from .exporter_endpoint import Listener
from .service_package import ServicePackage
from .system import Account, Platform, run, wait_until

CONFIG = Path("/etc/prometheus/prometheus.yml")
DATA = Path("/var/lib/prometheus/metrics2")
LISTENER = Listener("127.0.0.1", 9090)
_HEADING = (
    "# Written once, by pg_local_cache's monitoring.yml. If you change it, a rollback keeps Prometheus.\n"
)
_INTERVALS = "global:\n  scrape_interval: 15s\n  evaluation_interval: 15s\n"


def _require_no_other() -> None:
    """Ours would take over its data, and delete what is older than the default retention."""
    remedy = "Name that Prometheus's file in pg_local_cache_prometheus_config."
    if shutil.which("prometheus") or DATA.exists():
        raise Failure(f"This host has a Prometheus, or data in {DATA}, already. {remedy}")
    if obstacle := resp_port.obstacle(LISTENER.host, LISTENER.port, Account(0, 0)):
        raise Failure(f"A new Prometheus cannot listen on {LISTENER}: {obstacle}. {remedy}")


def _is_ready() -> bool:
    with suppress(Failure):
        return bool(LISTENER.get("/-/ready"))
    return False


class PackagedPrometheus:
    def __init__(self, config: Path, configuration_lines: str, state_dir: Path) -> None:
        self._config = config
        self._package = ServicePackage("prometheus", state_dir)
        self._files = {
            CONFIG: _HEADING + _INTERVALS + configuration_lines,
            Path("/etc/default/prometheus"): f'{_HEADING}ARGS="--web.listen-address={LISTENER}"\n',
        }

    @property
    def is_missing(self) -> bool:
        return self._package.is_unfinished or not self._config.exists()

    def _start(self) -> None:
        write_public(self._files)
        run(["systemctl", "enable", "--now", self._package.unit])
        if not wait_until(_is_ready, 120, interval=0.2):
            raise Failure("The new Prometheus has not become ready. See journalctl --unit=prometheus.")

    def install(self) -> Action:
        if self._config != CONFIG or not Platform.of_this_host().has_apt:
            raise Failure(f"Installing Prometheus takes apt, and the path {CONFIG}. Install it yourself.")
        if not self._package.is_unfinished:
            _require_no_other()
        return Action(f"install Prometheus on {LISTENER}", partial(self._package.install, self._start))

    def _stop(self) -> None:
        # The package knows nothing of the link that enabled its unit. A killed run may have left no unit.
        with suppress(Failure):
            run(["systemctl", "disable", "--now", self._package.unit])

    def remove(self) -> list[Action]:
        if not (self._package.is_ours and self._config == CONFIG):
            return []
        edited = [path for path in outdated(self._files) if path.exists()]
        if edited and not self._package.is_unfinished:
            return [Action(f"keep Prometheus, since {listing(edited)} changed", self._package.forget)]
        actions = [Action("stop Prometheus", self._stop)]
        # Purging the package deletes this directory.
        if any(DATA.glob("*")):
            kept = DATA.with_name(time.strftime("history-until-%Y%m%dT%H%M%SZ", time.gmtime()))
            actions.append(Action(f"keep Prometheus's history in {kept}", partial(DATA.rename, kept)))
        return [*actions, Action("remove Prometheus", self._package.remove)]
