from contextlib import ExitStack

import pytest

from devtools.cluster import running_cluster, running_copy
from devtools.machine import scratch_directory
from tests.monitoring.harness import DATABASE, Monitored


@pytest.fixture(scope="session")
def template(stock_installation):
    settings = {
        "shared_preload_libraries": "pg_local_cache",
        "pg_local_cache.database": DATABASE,
        "pg_local_cache.memory_budget_mb": 16,
    }
    with scratch_directory() as directory:
        installation = stock_installation.private_copy(directory / "postgresql")
        installation.install_extension("CFLAGS=-O0")
        with running_cluster(installation, settings) as cluster:
            server = Monitored(cluster)
            server.sql("CREATE ROLE owner LOGIN", "postgres")
            server.sql('CREATE DATABASE "{}" OWNER owner'.format(DATABASE.replace('"', '""')), "postgres")
            server.sql(
                """CREATE EXTENSION pg_local_cache;
                   CREATE TABLE items (id int PRIMARY KEY, v text);
                   INSERT INTO items VALUES (1, 'one');
                   SELECT local_cache.attach_table('items')"""
            )
            cluster.pg_ctl("stop")
            yield cluster


@pytest.fixture
def new_server(template):
    with ExitStack() as stack:

        def make(primary=None):
            source = primary.cluster if primary else template
            return Monitored(stack.enter_context(running_copy(source, {})))

        yield make


@pytest.fixture
def server(new_server):
    return new_server()
