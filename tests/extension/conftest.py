import re
from contextlib import ExitStack, contextmanager

import hypothesis
import pytest

from devtools.cluster import empty_cluster, running_copy
from devtools.machine import scratch_directory

pytest.register_assert_rewrite("tests.extension.harness", "tests.extension.protocols", "tests.extension.resp")

from tests.extension.harness import Server, wait_until  # noqa: E402
from tests.extension.resp import endpoint_of  # noqa: E402

hypothesis.settings.register_profile("no-shrinking", phases=[hypothesis.Phase.generate])

SETTINGS = {
    "shared_preload_libraries": "pg_local_cache",
    "pg_local_cache.memory_budget_mb": 32,
    "shared_buffers": "32MB",
    "max_prepared_transactions": 16,
    "fsync": "off",
    # Its locks and transactions would come at moments that no test chose.
    "autovacuum": "off",
}

# Crashes, failed assertions, sanitizers' reports and leaked resources, whichever test was running.
TROUBLE = re.compile(
    r"terminated by signal (?!9)|TRAP:|Sanitizer|runtime error:|WARNING: .*(leak|not closed|still)"
)

DROP_EVERYTHING = """
    SELECT format('ROLLBACK PREPARED %L', gid) FROM pg_prepared_xacts
    UNION ALL SELECT format('DROP SCHEMA %I CASCADE', nspname) FROM pg_namespace
        WHERE nspname !~ '^(pg_|information_schema$|local_cache$)'
    UNION ALL SELECT format('DROP OWNED BY %1$I; DROP ROLE %1$I', rolname) FROM pg_roles
        WHERE rolname !~ '^(pg_|postgres$|local_cache_worker$)'
    UNION ALL SELECT 'CREATE SCHEMA public; GRANT ALL ON SCHEMA public TO PUBLIC'
"""


@pytest.fixture(autouse=True)
def skip_on_older_servers(request, stock_installation):
    for marker in request.node.iter_markers("since"):
        if stock_installation.major < marker.args[0]:
            pytest.skip(f"needs PostgreSQL {marker.args[0]}")


@pytest.fixture(scope="session")
def installation(stock_installation, pytestconfig):
    with scratch_directory() as scratch:
        private = stock_installation.private_copy(scratch / "postgresql")
        private.install_extension(
            *pytestconfig.option.make_argument, source=pytestconfig.option.extension_source
        )
        yield private


@pytest.fixture(scope="session")
def fresh_cluster(installation):
    """Copying a data directory is several times quicker than initdb."""
    with empty_cluster(installation) as cluster:
        cluster.initdb()
        yield cluster


@pytest.fixture(scope="session")
def running_server(fresh_cluster):
    @contextmanager
    def start(settings=None, *, create_extension=True):
        with running_copy(fresh_cluster, SETTINGS | (settings or {})) as cluster:
            server = Server(cluster)
            try:
                if create_extension:
                    server.session().run("CREATE EXTENSION pg_local_cache")
                yield server
            finally:
                server.disconnect()
            log = cluster.log_file.read_text(errors="replace")
            assert [line for line in log.splitlines() if TROUBLE.search(line)] == []

    return start


@pytest.fixture
def start_server(running_server):
    """Starts servers of the test's own, for other settings or for a restart."""
    with ExitStack() as stack:
        yield lambda *settings, **options: stack.enter_context(running_server(*settings, **options))


@pytest.fixture(scope="session")
def shared_server(running_server):
    with running_server() as server:
        yield server


@pytest.fixture
def start_endpoint(start_server):
    """Starts servers of the test's own with RESP on. Keywords are pg_local_cache settings."""
    with ExitStack() as stack:
        yield lambda *settings, **ours: stack.enter_context(endpoint_of(start_server(*settings), **ours))


@pytest.fixture(scope="session")
def shared_endpoint(running_server):
    with running_server() as server, endpoint_of(server) as endpoint:
        yield endpoint


@pytest.fixture
def endpoint(shared_endpoint, server):
    """The RESP port of `server`, with one worker."""
    yield shared_endpoint
    shared_endpoint.disconnect()


@pytest.fixture
def client(endpoint):
    return endpoint.connect()


@pytest.fixture
def server(request):
    """A server with the extension and no tables. RESP is on only for a test that uses `endpoint`."""
    if "endpoint" in request.fixturenames:
        shared_server = request.getfixturevalue("shared_endpoint").server
    else:
        shared_server = request.getfixturevalue("shared_server")
    yield shared_server
    shared_server.disconnect()
    # One test that crashes the server should not fail those after it.
    wait_until(shared_server.accepts_connections)
    session = shared_server.session()
    for (statement,) in session.run(DROP_EVERYTHING):
        session.run(statement)


@pytest.fixture
def db(server):
    return server.session()


@pytest.fixture
def other(server):
    return server.session()


@pytest.fixture
def t(db):
    """t(id int primary key, v text) holding alice and bobby, attached, with row 1 cached."""
    db.create_t()
