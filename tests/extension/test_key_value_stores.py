"""The stores' SQL on every version of PostgreSQL. tests/playbooks/stores has the rest, with pg_cron."""

import pytest

from devtools.stores import declare_without_cron
from plugins.module_utils import sweep
from plugins.module_utils.errors import Failure


def test_stores_are_made_served_swept_changed_and_dropped(start_server):
    server = start_server()
    entries = [{"name": "s", "ttl": "36h", "max_rows": 1}, {"name": "h", "kind": "hstore", "unlogged": True}]
    changed = [entries[0] | {"kind": "jsonb", "unlogged": True}, entries[1] | {"index": "gist"}]
    for declaration in (entries, changed):
        assert declare_without_cron(server.cluster, *declaration)
        assert declare_without_cron(server.cluster, *declaration) == []

    session = server.session()
    session.attach("s")
    session.run("SELECT s_set('gone', '1', '0 s'), s_set('evicted', '1', '1 hour'), s_increment('k', 7)")
    assert session.cached("SELECT s_get('k')") == [(7,)]
    assert session.value("SELECT h_increment('k', 'field')") == 1
    server.session(user=sweep.ROLE).run(sweep.COMMAND)
    assert session.run("SELECT key FROM s") == [("k",)]
    assert session.hit("SELECT s_get('k')") == [(7,)]

    declare_without_cron(
        server.cluster, *({"name": n, "state": "absent", "confirm_drop": True} for n in "sh")
    )
    assert session.run("SELECT to_regclass('s'), to_regnamespace('local_cache_kv')") == [(None, None)]


@pytest.mark.since(18)
def test_a_not_null_that_is_not_valid_does_not_make_a_table_a_store(server, db):
    db.run("""CREATE TABLE s (key text PRIMARY KEY, value jsonb, expires_at timestamptz);
              INSERT INTO s VALUES ('k', '1', NULL);
              ALTER TABLE s ADD NOT NULL expires_at NOT VALID""")
    with pytest.raises(Failure, match="expires_at may be NULL"):
        declare_without_cron(server.cluster, "s")
