"""In order, after two runs of the rollout on both clusters."""

import hashlib
import os
from contextlib import closing
from pathlib import Path

import pytest

BUILDS = Path(os.environ["MOLECULE_EPHEMERAL_DIRECTORY"], "builds")


@pytest.fixture
def clusters(servers):
    by_name = {server.name: server for server in servers}
    return by_name["orders"], by_name["billing"]


def test_the_host_got_no_compiler(clusters):
    orders, _ = clusters
    assert not orders.host.exists("cc")
    assert not orders.host.exists("make")
    assert not orders.host.package(f"postgresql-server-dev-{orders.major}").is_installed


def test_one_checksummed_build_serves_both():
    [archive] = BUILDS.glob("*.tar.gz")
    [checksum] = BUILDS.glob("*.sha256")
    assert checksum.read_text().split()[0] == hashlib.sha256(archive.read_bytes()).hexdigest()


def test_each_cluster_has_its_own_settings_and_restarted_once(clusters):
    assert [cluster.setting("memory_budget_mb") for cluster in clusters] == ["32", "48"]
    for cluster in clusters:
        assert cluster.reads_from_cache()
        assert cluster.starts() == 2
        assert cluster.is_run_by_its_unit()


def test_a_failed_upgrade_of_one_gives_both_their_library_back(clusters, assert_failed_start_is_undone):
    orders, billing = clusters
    library, starts = orders.library.sha256sum, orders.starts()

    assert_failed_start_is_undone(billing)

    assert (orders.library.sha256sum, orders.starts()) == (library, starts)
    assert billing.reads_from_cache()


def test_rolling_one_back_leaves_the_other_and_the_library(clusters, controller):
    orders, billing = clusters
    before = billing.state(), billing.starts()

    controller.run("rollback.yml", "--limit=orders")

    assert orders.build() is None
    assert (billing.state(), billing.starts()) == before
    billing.host.check_output("systemctl restart %s", billing.unit)
    assert billing.reads_from_cache()


def test_the_files_go_with_the_last_cluster(clusters, controller):
    _, billing = clusters

    # Its unit asks for a smart shutdown, which this client would hold up until systemd killed the server.
    with closing(billing.connect()):
        controller.run("rollback.yml", "--limit=billing")

    assert "database system was interrupted" not in billing.log()
    assert billing.files_named_after_us() == []


def test_a_kept_build_needs_no_build_host_and_both_can_leave_at_once(clusters, controller):
    controller.run("rollout.yml", pg_local_cache_build_host=None)
    assert all(cluster.reads_from_cache() for cluster in clusters)
    assert not clusters[0].host.exists("cc")

    controller.run("rollback.yml")
    assert clusters[0].files_named_after_us() == []
