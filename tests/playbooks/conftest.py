from contextlib import ExitStack

import pytest

from devtools.cluster import running_cluster, running_copy
from devtools.machine import scratch_directory
from tests.playbooks.harness import DATABASE, Builds, Host


@pytest.fixture(scope="session")
def private_installation(stock_installation):
    with scratch_directory() as directory:
        yield stock_installation.private_copy(directory / "postgresql")


@pytest.fixture(scope="session")
def builds(private_installation, tmp_path_factory):
    return Builds(private_installation, tmp_path_factory.mktemp("builds"))


@pytest.fixture(scope="session")
def template_cluster(private_installation):
    with running_cluster(private_installation, {}) as cluster:
        with cluster.connect() as connection:
            connection.execute(f"CREATE DATABASE {DATABASE}")
        with cluster.connect(DATABASE) as connection:
            connection.execute("CREATE TABLE items (id int PRIMARY KEY, v text)")
            connection.execute("INSERT INTO items SELECT n, 'row ' || n FROM generate_series(1, 100) AS n")
        cluster.pg_ctl("stop")
        yield cluster


@pytest.fixture
def new_host(template_cluster, builds, tmp_path):
    """Makes clusters that share one installation and one state directory, as on one machine."""
    with ExitStack() as stack:

        def make(settings=None, primary=None):
            cluster = stack.enter_context(
                running_copy(primary.cluster if primary else template_cluster, settings or {})
            )
            host = Host(cluster, builds, tmp_path / "state", tmp_path)
            stack.callback(lambda: [path.unlink() for path in host.installed_files])
            return host

        yield make


@pytest.fixture
def host(new_host):
    return new_host()


@pytest.fixture
def cached_host(host):
    host.roll_out()
    return host
