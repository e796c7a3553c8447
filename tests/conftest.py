from pathlib import Path

import pytest

from devtools import postgres
from devtools.machine import CHECKOUT


def pytest_addoption(parser):
    parser.addoption(
        "--postgres",
        default="system",
        help="the PostgreSQL to test: system, checked, a major version, or the path of a pg_config",
    )
    parser.addoption(
        "--extension-source",
        type=Path,
        default=CHECKOUT / "extension",
        help="the directory to build the extension from",
    )
    parser.addoption(
        "--make-argument",
        action="append",
        default=[],
        help="an extra argument for the extension's build, such as PG_CFLAGS=-fsanitize=undefined",
    )
    parser.addoption(
        "--every-boundary", action="store_true", help="kill the playbooks at every task, not a sample"
    )
    parser.addoption(
        "--patroni", default="4", choices=["3", "4"], help="the Patroni of the loopback clusters"
    )
    parser.addoption("--examples", type=int, default=60, help="histories that the differential test tries")
    parser.addoption(
        "--stress-writes", type=int, default=1500, help="writes by each writer of the stress test"
    )


@pytest.fixture(scope="session")
def stock_installation(request):
    """Shared with everything else on this machine: take a private_copy() before installing into it."""
    return postgres.find(request.config.getoption("--postgres"))
