"""What monitoring.yml refuses before it needs systemd. molecule/monitoring has the rest."""

import pytest


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"monitoring_state": "removed"}, "Give present or absent"),
        ({"pg_local_cache_prometheus_install": True}, "Name the host for it"),
    ],
    ids=["state", "install"],
)
def test_a_request_that_would_be_ignored_is_refused(host, variables, words):
    # The address is refused too, so that nothing is ever set up on the machine that runs the tests.
    outcome = host.controller(exporter_address="db.example").attempt("monitoring.yml", **variables)
    assert not outcome.succeeded
    assert outcome.says(words), outcome.output
