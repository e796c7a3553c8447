"""The sweep that deletes expired rows: the SQL that makes, changes and drops it."""

from __future__ import annotations

import hashlib

from .store_sql import literal
from .table_list import TableName

SCHEMA, ROLE = "local_cache_kv", "local_cache_sweeper"
COMMAND = f"CALL {SCHEMA}.sweep()"
BRIEF_COMMAND = f"CALL {SCHEMA}.sweep('5 seconds')"
_ROLE_MARK = "Created by the pg_local_cache rollout. pg_cron sweeps the key-value stores as this role."

_TABLE = """
CREATE SCHEMA local_cache_kv;
CREATE TABLE local_cache_kv.sweeps (
    store regclass PRIMARY KEY,
    expiries name NOT NULL UNIQUE,
    max_rows bigint,
    swept_at timestamptz NOT NULL DEFAULT now(),
    caught_up_at timestamptz NOT NULL DEFAULT now(),
    error text,
    expired_total bigint NOT NULL DEFAULT 0,
    evicted_total bigint NOT NULL DEFAULT 0,
    -- Within one run: whether it has finished, the expiry it has reached, and how many rows it may evict
    -- before it counts again (NULL while it deletes expired ones).
    is_finished boolean NOT NULL DEFAULT true,
    reached timestamptz,
    excess bigint,
    -- The last count of the rows, and the statistics' count of inserts at that time.
    counted_at timestamptz,
    counted_rows bigint,
    counted_inserts bigint
)"""
_PROGRESS = (
    "swept_at, caught_up_at, error, expired_total, evicted_total, is_finished, reached, excess, "
    "counted_at, counted_rows, counted_inserts"
)
_STATUS = """
CREATE OR REPLACE VIEW local_cache_kv.sweep_status AS
SELECT format('%I.%I', n.nspname, c.relname) AS store,
       extract(epoch FROM clock_timestamp() - s.caught_up_at)::float8 AS seconds_behind,
       extract(epoch FROM clock_timestamp() - s.swept_at)::float8 AS seconds_since_sweep,
       s.error IS NOT NULL AS failing, s.error, s.expired_total, s.evicted_total
  FROM local_cache_kv.sweeps AS s
  JOIN pg_class AS c ON c.oid = s.store
  JOIN pg_namespace AS n ON n.oid = c.relnamespace"""

_DELETE_BATCH = """
CREATE OR REPLACE FUNCTION local_cache_kv.delete_batch(
    expiries name, earliest timestamptz, latest timestamptz, most bigint,
    OUT deleted bigint, OUT reached timestamptz, OUT is_last boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_sort = off
SET jit = off AS $$
DECLARE
    is_stuck boolean;
BEGIN
    -- A row that was updated since the statement began is locked at a place that the DELETE cannot see.
    EXECUTE format(
        'WITH locked AS MATERIALIZED (
             SELECT ARRAY(SELECT place FROM local_cache_kv.%1$I WHERE expires_at BETWEEN $1 AND $2
                           ORDER BY expires_at LIMIT $3 FOR UPDATE SKIP LOCKED) AS places),
         gone AS (
             DELETE FROM local_cache_kv.%1$I WHERE place = ANY ((TABLE locked)::tid[]) RETURNING expires_at)
         SELECT count(*), coalesce(max(expires_at), $1), cardinality((TABLE locked)) < $3,
                count(*) = 0 AND $3 = (SELECT count(*) FROM local_cache_kv.%1$I
                                        WHERE place = ANY ((TABLE locked)::tid[]))
           FROM gone', expiries)
       INTO deleted, reached, is_last, is_stuck USING earliest, latest, most;
    IF is_stuck THEN
        RAISE 'a trigger keeps its rows from being deleted';
    END IF;
END $$"""

# Of the foreign keys that refer to a table.
REFERRING_KEYS = """
    SELECT concat(quote_ident(conname), ' of ', conrelid::regclass) FROM pg_constraint
     WHERE contype = 'f' AND conparentid = 0 AND confrelid = {} ORDER BY 1"""

_ADVANCE = f"""
CREATE OR REPLACE FUNCTION local_cache_kv.advance(INOUT s local_cache_kv.sweeps, began timestamptz)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1s' SET jit = off AS $$
DECLARE
    -- A transaction that deletes more than max_dirty_keys rows empties the table's part of the cache.
    batch bigint := least(1000, substring(current_setting('pg_local_cache.max_dirty_keys', true)
                                          FROM '^[1-9][0-9]*$')::bigint);
    -- A count is trusted for so many evictions, since the application may be deleting rows too.
    enough numeric := s.max_rows::numeric + greatest(batch, s.max_rows / 100);
    first_live timestamptz := began + interval '1 microsecond';
    inserts bigint := pg_stat_get_tuples_inserted(s.store);
    deleted bigint;
    is_last boolean;
    foreign_keys text;
BEGIN
    -- No foreign key can be added while this is held.
    EXECUTE format('LOCK local_cache_kv.%I IN ROW EXCLUSIVE MODE', s.expiries);
    foreign_keys := array_to_string(ARRAY({REFERRING_KEYS.format("s.store")}), ', ');
    IF foreign_keys <> '' THEN
        RAISE 'nothing is deleted while a foreign key refers to the store; drop %', foreign_keys;
    END IF;

    IF s.excess IS NULL THEN
        SELECT * INTO deleted, s.reached, is_last
          FROM local_cache_kv.delete_batch(s.expiries, s.reached, began, batch);
        s.expired_total := s.expired_total + deleted;
        s.is_finished := is_last AND s.max_rows IS NULL;
        IF is_last THEN
            s.excess := 0;
            s.reached := first_live;
        END IF;
    -- A large store is counted again only if enough was inserted since to take it past max_rows.
    ELSIF s.counted_rows >= 100000 AND s.counted_at > began - interval '1 hour'
          AND inserts - s.counted_inserts BETWEEN 0 AND s.max_rows - s.counted_rows THEN
        s.is_finished := true;
    ELSE
        IF s.excess = 0 THEN
            -- From the far end of the index, a short count passes over none of the rows just evicted.
            EXECUTE format(
                'SELECT count(*) FROM (SELECT FROM local_cache_kv.%I WHERE expires_at >= $1 %s LIMIT $2) r',
                s.expiries, CASE WHEN s.max_rows < 100000 THEN 'ORDER BY expires_at DESC' END)
               INTO s.counted_rows USING s.reached, least(enough, 1e18)::bigint;
            s.counted_at := CASE WHEN s.reached = first_live THEN began END;
            s.counted_inserts := inserts;
            s.excess := greatest(s.counted_rows - s.max_rows, 0);
        END IF;
        s.is_finished := s.excess = 0;
        IF NOT s.is_finished THEN
            SELECT * INTO deleted, s.reached, is_last
              FROM local_cache_kv.delete_batch(s.expiries, s.reached, 'infinity', least(batch, s.excess));
            s.evicted_total := s.evicted_total + deleted;
            s.is_finished := is_last OR s.excess = deleted AND s.counted_rows < enough;
            -- The rows that a batch misses are found by the next count.
            s.excess := CASE WHEN deleted = batch THEN s.excess - deleted ELSE 0 END;
        END IF;
    END IF;
    -- An error at commit could not be caught, and would end the run for every store.
    SET CONSTRAINTS ALL IMMEDIATE;
    s.error := NULL;
    s.caught_up_at := CASE WHEN s.is_finished THEN began ELSE s.caught_up_at END;
END $$"""

_TAKE_TURN = f"""
CREATE OR REPLACE FUNCTION local_cache_kv.take_turn(began timestamptz, budget interval) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s local_cache_kv.sweeps;
    moment timestamptz := clock_timestamp();
    errors text;
BEGIN
    -- A trigger runs as whoever deletes, and could undo SET ROLE or SET SESSION AUTHORIZATION.
    IF EXISTS (SELECT FROM pg_stat_get_activity(pg_backend_pid()) AS a, pg_roles AS r
                WHERE r.rolsuper AND pg_has_role(a.usesysid, r.oid, 'MEMBER')) THEN
        RAISE 'a superuser does not sweep, as triggers would run with its rights; log in as {ROLE}';
    END IF;

    -- A time in the future was written under a clock that was wrong.
    SELECT * INTO s FROM local_cache_kv.sweeps
     WHERE (swept_at NOT BETWEEN began AND moment OR NOT is_finished)
       AND moment BETWEEN began AND began + budget AND EXISTS (SELECT FROM pg_class WHERE oid = store)
     ORDER BY swept_at LIMIT 1 FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        SELECT string_agg(format('%s: %s', store, error), '; ') INTO errors
          FROM local_cache_kv.sweeps WHERE error IS NOT NULL AND swept_at >= began;
        IF errors IS NOT NULL THEN
            RAISE 'could not sweep %', errors;
        END IF;
        RETURN false;
    END IF;

    IF s.swept_at NOT BETWEEN began AND moment THEN
        s.reached := '-infinity';
        s.excess := NULL;
    END IF;
    BEGIN
        s := local_cache_kv.advance(s, began);
    EXCEPTION
        WHEN lock_not_available THEN
            s.is_finished := true;
        WHEN OTHERS THEN
            s.is_finished := true;
            s.error := SQLERRM;
    END;
    s.swept_at := moment;
    UPDATE local_cache_kv.sweeps SET ({_PROGRESS}) = (SELECT {_PROGRESS} FROM (SELECT s.*) AS progress)
     WHERE store = s.store;
    RETURN true;
END $$"""

# A procedure that commits cannot fix its search path, so this one qualifies its names and uses no operator.
_SWEEP = """
CREATE OR REPLACE PROCEDURE local_cache_kv.sweep(budget interval DEFAULT '50 seconds')
LANGUAGE plpgsql AS $$
DECLARE
    began pg_catalog.timestamptz := pg_catalog.clock_timestamp();
BEGIN
    LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE;
        -- Row locks would be held while a synchronous standby answers.
        SET LOCAL synchronous_commit = off;
        EXIT WHEN NOT local_cache_kv.take_turn(began, budget);
    END LOOP;
END $$"""

_ROUTINES = ", ".join(f"{SCHEMA}.{name}" for name in ("sweep", "take_turn", "advance", "delete_batch"))
_DEFINITIONS = [
    # CREATE OR REPLACE cannot change a result.
    f"DROP FUNCTION IF EXISTS {SCHEMA}.delete_batch",
    *(_STATUS, _DELETE_BATCH, _ADVANCE, _TAKE_TURN, _SWEEP),
    f"REVOKE ALL ON ROUTINE {_ROUTINES} FROM PUBLIC",
    f"GRANT EXECUTE ON ROUTINE {_ROUTINES} TO {ROLE}",
    f"GRANT USAGE ON SCHEMA {SCHEMA} TO {ROLE}, pg_monitor",
    f"GRANT SELECT, UPDATE ({_PROGRESS}) ON {SCHEMA}.sweeps TO {ROLE}",
    f"GRANT SELECT ON {SCHEMA}.sweep_status TO pg_monitor",
]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


VERSION = f"The sweep of pg_local_cache's key-value stores, version {digest(';'.join(_DEFINITIONS))}."

TABLE_CREATION = [_TABLE]
DEFINITION = [*_DEFINITIONS, f"COMMENT ON SCHEMA {SCHEMA} IS {literal(VERSION)}"]
REMOVAL = [
    f"DROP ROUTINE IF EXISTS {_ROUTINES}",
    f"DROP VIEW IF EXISTS {SCHEMA}.sweep_status",
    f"DROP TABLE {SCHEMA}.sweeps",
    f"DROP SCHEMA {SCHEMA}",
]
# A timeout that suits an application's statements would cut every long sweep short.
ROLE_CREATION = [
    f"CREATE ROLE {ROLE} LOGIN NOSUPERUSER NOINHERIT",
    f"ALTER ROLE {ROLE} SET statement_timeout = 0",
    f"COMMENT ON ROLE {ROLE} IS {literal(_ROLE_MARK)}",
]


def view_name(name: TableName) -> str:
    return f"expiries_{digest(name.sql)}"


def enrolment(name: TableName, max_rows: int | None) -> list[str]:
    """The view hides keys and values from the sweeper, and no renaming can point it at another table."""
    view = f"{SCHEMA}.{view_name(name)}"
    return [
        f"CREATE VIEW {view} AS SELECT ctid AS place, expires_at FROM ONLY {name.sql}",
        f"GRANT SELECT, UPDATE, DELETE ON {view} TO {ROLE}",
        f"INSERT INTO {SCHEMA}.sweeps (store, expiries, max_rows) "
        f"VALUES ({literal(name.sql)}, '{view_name(name)}', {max_rows or 'NULL'})",
    ]


def limit_change(name: TableName, max_rows: int | None) -> str:
    """An eviction that is under way stops, and counts again."""
    return (
        f"UPDATE {SCHEMA}.sweeps SET max_rows = {max_rows or 'NULL'}, excess = NULL "
        f"WHERE expiries = '{view_name(name)}'"
    )


def withdrawal(view: str) -> list[str]:
    return [
        f"DELETE FROM {SCHEMA}.sweeps WHERE expiries = {literal(view)}",
        f"DROP VIEW IF EXISTS {TableName(SCHEMA, view).sql}",
    ]
