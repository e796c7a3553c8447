"""A cluster whose sweep would not survive a promotion."""

from tests.playbooks.harness import Host
from tests.playbooks.stores.site import LIBPQ, NO_SCHEDULER


def test_members_at_different_addresses_are_refused_if_pg_cron_connects(new_site, builds, tmp_path):
    primary = new_site(NO_SCHEDULER | LIBPQ)
    sites = [primary, new_site(primary=primary)]
    first, second = (Host(site.cluster, builds, tmp_path / "state", tmp_path) for site in sites)
    controller = first.controller(others=[second], database=primary.database, tables=[], kv_stores=["s"])
    outcome = controller.attempt("rollout.yml", "--check")
    assert outcome.count("failed") == {"db0": 1, "db1": 1}
    assert outcome.says("the sweep would stop after a promotion"), outcome.output
