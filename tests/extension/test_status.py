"""What monitoring asks: health(), tables() and metrics()."""

import pytest

from tests.extension.harness import standby_of

SCRAPE = """
    SELECT (SELECT up FROM local_cache.metrics()), local_cache.health()->'tables_served',
           (SELECT array_agg(relation::text || ': ' || coalesce(reason, 'served')) FROM local_cache.tables())
"""


@pytest.mark.parametrize("lock", ["LOCK t", "REINDEX TABLE t", "ALTER TABLE t ADD w int", "DROP TABLE t"])
def test_a_scrape_waits_for_no_lock(t, db, server, lock):
    db.run(f"BEGIN; {lock}")
    scraper = server.session(options="-c lock_timeout=1")
    assert scraper.run(SCRAPE) == [(1, 1, ["t: served"])]


def test_a_scrape_opens_no_table_that_is_served(t, server):
    """Building each table's relation cache entry would be most of a new session's scrape."""
    attributes_read = "SELECT pg_stat_get_xact_tuples_fetched('pg_attribute_relid_attnum_index'::regclass)"

    def cost_of_a_scrape():
        scraper = server.session()
        scraper.run("BEGIN")
        before = scraper.value(attributes_read)
        [(_, served, _)] = scraper.run(SCRAPE)
        return served, scraper.value(attributes_read) - before

    _, with_one_table = cost_of_a_scrape()
    for number in range(20):
        server.stock.run(f"CREATE TABLE t{number} (id int PRIMARY KEY)")
        server.stock.attach(f"t{number}")
    assert cost_of_a_scrape() > (21, with_one_table)
    assert cost_of_a_scrape() == (21, with_one_table)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("CREATE TABLE child () INHERITS (t)", "another table inherits from it"),
        ("ALTER EXTENSION plpgsql ADD TABLE t", 'it belongs to extension "plpgsql"'),
        ("ALTER TABLE t ENABLE ROW LEVEL SECURITY", "it has row-level security"),
    ],
)
def test_a_scrape_sees_what_has_not_ended_the_serving(t, db, change, reason):
    db.run(f"BEGIN; {change}")
    assert db.run(SCRAPE) == [(1, 0, [f"t: {reason}"])]
    db.run("ROLLBACK")
    assert db.run(SCRAPE) == [(1, 1, ["t: served"])]


def test_a_standby_can_be_scraped(t, server):
    with standby_of(server) as standby:
        assert standby.stock.run(SCRAPE) == [(1, 0, ["t: the server is in recovery"])]
