import pytest

from devtools import postgres


def pytest_addoption(parser):
    parser.addoption(
        "--postgres",
        default="system",
        help="the PostgreSQL to test: system, a major version, or the path of a pg_config",
    )


@pytest.fixture(scope="session")
def stock_installation(request):
    """Shared with everything else on this machine: take a private_copy() before installing into it."""
    return postgres.find(request.config.getoption("--postgres"))
