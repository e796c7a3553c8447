from contextlib import ExitStack

import pytest

from devtools.cluster import running_cluster, running_copy
from devtools.machine import scratch_directory
from devtools.pg_cron import add_pg_cron
from plugins.module_utils import artifact
from plugins.module_utils.installation import Installation

pytest.register_assert_rewrite("tests.playbooks.stores.site")

from tests.playbooks.stores.site import NO_SCHEDULER, Site  # noqa: E402

SETTINGS = {
    "shared_preload_libraries": "pg_local_cache, pg_cron",
    "pg_local_cache.memory_budget_mb": 32,
    "cron.use_background_workers": "on",
    "shared_buffers": "32MB",
    "autovacuum": "off",
    "max_logical_replication_workers": 0,
}


@pytest.fixture(scope="session")
def stores_template(stock_installation, builds):
    """A stopped cluster with the cache, and with pg_cron loaded but not created."""
    with scratch_directory() as directory:
        installation = stock_installation.private_copy(directory / "postgresql")
        add_pg_cron(installation)
        places = (installation.directory(name) for name in ("pkglibdir", "sharedir"))
        Installation(*places, directory).install(artifact.unpack(builds.current.archive.read_bytes()))
        with running_cluster(installation, SETTINGS) as cluster:
            with cluster.connect() as connection:
                connection.execute("CREATE EXTENSION pg_local_cache")
                connection.execute("CREATE ROLE web LOGIN; CREATE ROLE report LOGIN")
            cluster.pg_ctl("stop")
            yield cluster


@pytest.fixture
def new_site(stores_template, tmp_path):
    with ExitStack() as stack:

        def make(settings=None, primary=None):
            cluster = stack.enter_context(
                running_copy(primary.cluster if primary else stores_template, settings or {})
            )
            site = Site(cluster, tmp_path / "state")
            stack.callback(site.disconnect)
            return site

        yield make


@pytest.fixture
def site(new_site):
    """Nothing sweeps here unless the test does."""
    return new_site(NO_SCHEDULER)
