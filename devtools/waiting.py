"""Waiting, in tests, for what another process is bound to do."""

from collections.abc import Callable

from plugins.module_utils.system import wait_until


def eventually(condition: Callable[[], object], seconds: float = 120) -> None:
    """The deadline only ends a hang."""
    assert wait_until(condition, seconds, interval=0.02), f"still not so after {seconds} s"
