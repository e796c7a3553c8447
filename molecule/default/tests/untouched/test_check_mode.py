"""Before the first rollout."""

# What any ssh login and any running server write to.
EXPECTED_WRITES = ("/var/log", "/var/lib/postgresql", "/var/lib/wtmpdb", "/var/lib/systemd")


def files_changed_since(host, marker):
    skip = " ".join(f"-path {path} -prune -o" for path in EXPECTED_WRITES)
    return host.check_output(f"find / -xdev {skip} ! -type d -cnewer {marker} -print")


def test_hosts_lack_what_the_rollout_must_install(servers):
    for server in servers:
        server.remember_state()
        for package in ("gcc", "make", "python3-psycopg", f"postgresql-server-dev-{server.major}"):
            assert not server.host.package(package).is_installed


def test_check_mode_prints_the_plan_and_writes_nothing(servers, controller):
    for server in servers:
        server.host.check_output("touch /run/before-check")

    outcome = controller.run("rollout.yml", "--check", "--diff")

    assert outcome.says("The run first installs python3-psycopg")
    assert outcome.says("RESTART the server")
    for server in servers:
        assert files_changed_since(server.host, "/run/before-check") == ""
        assert server.files_named_after_us() == []
        assert server.state() == server.remembered_state()
        assert server.starts() == 1
