"""After two runs of the rollout."""


def test_missing_packages_were_installed(servers):
    for server in servers:
        for package in ("gcc", "python3-psycopg", f"postgresql-server-dev-{server.major}"):
            assert server.host.package(package).is_installed


def test_systemd_restarted_the_server_once(servers):
    for server in servers:
        assert server.starts() == 2
        assert server.is_run_by_its_unit()


def test_the_preload_list_keeps_what_it_had(servers):
    for server in servers:
        libraries = server.value("SHOW shared_preload_libraries").replace(" ", "").split(",")
        assert libraries == ["pg_local_cache", "pg_stat_statements", "auto_explain"]


def test_the_server_cannot_replace_its_library(servers):
    for server in servers:
        assert server.library.user == "root"
        assert not server.library.mode & 0o022


def test_reads_hit_the_cache_and_follow_writes(servers):
    for server in servers:
        assert server.reads_from_cache()
        server.rows("UPDATE items SET name = 'renamed' WHERE id = 7")
        assert server.value("SELECT name FROM items WHERE id = 7") == "renamed"
        server.rows("UPDATE items SET name = 'item 7' WHERE id = 7")
