"""The playbooks that only look work over ssh, sudo and peer authentication, with nothing installed."""


def test_advice_and_health_need_no_psycopg(servers, controller):
    advice, health = controller.run("advise.yml"), controller.attempt("health.yml")

    assert not health.succeeded
    assert health.says("The server has yet to load build")
    assert health.says(f"Healthy hosts: 0 of {len(servers)}.")
    for server in servers:
        assert advice.says(f"Advice for database app on {server.name}")
        assert not server.host.package("python3-psycopg").is_installed
        assert server.files_named_after_us() == []
