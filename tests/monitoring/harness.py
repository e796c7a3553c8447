from contextlib import contextmanager
from dataclasses import dataclass

from devtools import prometheus
from devtools.cluster import Cluster
from devtools.stores import server_option
from plugins.module_utils import monitor_role
from plugins.module_utils.actions import perform
from plugins.module_utils.server import Server

# With all that the exporter's data source would trip over.
DATABASE = 'Shop, "EU" it\'s 100%'


@dataclass
class Monitored:
    cluster: Cluster

    def sql(self, statement, database=DATABASE, user="postgres"):
        return self.cluster.sql(statement, database, user=user)

    def _changes(self, actions_of):
        server = Server(
            server_option(self.cluster, self.cluster.socket_dir / "state") | {"database": DATABASE}
        )
        return perform("", actions_of(server), check_mode=False)["changes"]

    def provide(self):
        return self._changes(monitor_role.provide)

    def remove(self):
        return self._changes(monitor_role.remove)

    @contextmanager
    def exporter(self):
        with prometheus.exporter_of(self.cluster, DATABASE) as listener:
            yield listener


def scrape(listener):
    """Our series without their prefix, from a scrape in which no query failed."""
    samples = prometheus.samples(listener.get())
    assert (samples["pg_up"], samples["pg_exporter_last_scrape_error"]) == (1, 0)
    return {series.removeprefix("pg_local_cache_"): value for series, value in samples.items()}
