\echo Use "CREATE EXTENSION pg_local_cache" to load this file. \quit

CREATE SCHEMA local_cache;

-- Attachments. A table's triggers and their arguments are the only record.

CREATE FUNCTION local_cache.invalidate_trigger() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'pg_local_cache_trigger';

CREATE FUNCTION local_cache.attachments(
    OUT namespace text, OUT relation regclass, OUT writable boolean, OUT expiry_column name)
    RETURNS SETOF record STABLE ROWS 100
    LANGUAGE c AS 'MODULE_PATHNAME', 'pg_local_cache_attachments';

CREATE VIEW local_cache.mapping AS
SELECT attached.namespace,
       attached.relation,
       ARRAY(SELECT a.attname
               FROM pg_index AS i
              CROSS JOIN unnest(i.indkey) WITH ORDINALITY AS k(attnum, position)
               JOIN pg_attribute AS a ON a.attrelid = i.indrelid AND a.attnum = k.attnum
              WHERE i.indrelid = attached.relation AND i.indisprimary AND k.position <= i.indnkeyatts
              ORDER BY k.position) AS key_columns,
       attached.writable,
       attached.expiry_column
  FROM local_cache.attachments() AS attached;

CREATE FUNCTION local_cache.attach_table(
    relation regclass, writable boolean = false, namespace text = NULL, expiry_column name = NULL)
    RETURNS jsonb SET search_path = pg_catalog, pg_temp
    LANGUAGE c AS 'MODULE_PATHNAME', 'pg_local_cache_attach_table';

CREATE FUNCTION local_cache.detach_table(relation regclass)
    RETURNS boolean STRICT SET search_path = pg_catalog, pg_temp
    LANGUAGE c AS 'MODULE_PATHNAME', 'pg_local_cache_detach_table';

CREATE FUNCTION local_cache.reconcile_table(relation regclass)
    RETURNS jsonb STRICT SET search_path = pg_catalog, pg_temp
    LANGUAGE c AS 'MODULE_PATHNAME', 'pg_local_cache_reconcile_table';

CREATE FUNCTION local_cache.reconcile_all()
    RETURNS integer SET search_path = pg_catalog, pg_temp
    LANGUAGE c AS 'MODULE_PATHNAME', 'pg_local_cache_reconcile_all';

CREATE FUNCTION local_cache.invalidate(namespace text)
    RETURNS bigint STRICT SET search_path = pg_catalog, pg_temp
    LANGUAGE c AS 'MODULE_PATHNAME', 'pg_local_cache_invalidate';

-- Rows as JSON. These keep the caller's search_path, which decides how a regclass value prints.
-- The text overloads are what a literal or parameter of unknown type resolves to.

CREATE FUNCTION local_cache.get(relation regclass, key anyelement)
    RETURNS text STRICT STABLE PARALLEL RESTRICTED
    LANGUAGE c AS 'MODULE_PATHNAME', 'pg_local_cache_get';

CREATE FUNCTION local_cache.get(relation regclass, key text)
    RETURNS text STRICT STABLE PARALLEL RESTRICTED
    LANGUAGE c AS 'MODULE_PATHNAME', 'pg_local_cache_get';

CREATE FUNCTION local_cache.get(relation regclass, key text[])
    RETURNS text STRICT STABLE PARALLEL RESTRICTED
    LANGUAGE c AS 'MODULE_PATHNAME', 'pg_local_cache_get';

CREATE FUNCTION local_cache.mget(relation regclass, keys anyarray)
    RETURNS text[] STRICT STABLE PARALLEL RESTRICTED
    LANGUAGE c AS 'MODULE_PATHNAME', 'pg_local_cache_mget';

CREATE FUNCTION local_cache.mget(relation regclass, keys text)
    RETURNS text[] STRICT STABLE PARALLEL RESTRICTED
    LANGUAGE c AS 'MODULE_PATHNAME', 'pg_local_cache_mget';

-- Diagnosis.

CREATE FUNCTION local_cache.metrics(
    OUT up bigint,
    OUT entries bigint,
    OUT cache_capacity bigint,
    OUT used_bytes bigint,
    OUT shared_memory_bytes bigint,
    OUT worker_memory_bytes bigint,
    OUT estimated_memory_bytes bigint,
    OUT memory_budget_bytes bigint,
    OUT active_clients bigint,
    OUT peak_active_clients bigint,
    OUT max_clients bigint,
    OUT workers_configured bigint,
    OUT workers_running bigint,
    OUT workers_with_incomplete_mappings bigint,
    OUT sql_cache_hits_total bigint,
    OUT sql_cache_misses_total bigint,
    OUT sql_cache_fills_total bigint,
    OUT sql_cache_bypasses_total bigint,
    OUT invalidations_total bigint,
    OUT evictions_total bigint,
    OUT dirty_key_limit_fallbacks_total bigint,
    OUT corrupt_entries_total bigint,
    OUT cache_hits_total bigint,
    OUT cache_misses_total bigint,
    OUT negative_hits_total bigint,
    OUT database_reads_total bigint,
    OUT database_writes_total bigint,
    OUT singleflight_leaders_total bigint,
    OUT singleflight_waiters_total bigint,
    OUT singleflight_reuses_total bigint,
    OUT singleflight_timeouts_total bigint,
    OUT rejected_connections_total bigint,
    OUT client_limit_rejections_total bigint,
    OUT authentication_failures_total bigint,
    OUT protocol_errors_total bigint,
    OUT output_backpressure_events_total bigint,
    OUT slow_client_drops_total bigint,
    OUT worker_starts_total bigint,
    OUT mapping_reload_failures_total bigint)
    SET search_path = pg_catalog, pg_temp
    LANGUAGE c AS 'MODULE_PATHNAME', 'pg_local_cache_metrics';

CREATE FUNCTION local_cache.stats()
    RETURNS jsonb SET search_path = pg_catalog, pg_temp
    LANGUAGE c AS 'MODULE_PATHNAME', 'pg_local_cache_stats';

CREATE FUNCTION local_cache.health()
    RETURNS jsonb SET search_path = pg_catalog, pg_temp
    LANGUAGE c AS 'MODULE_PATHNAME', 'pg_local_cache_health';

CREATE FUNCTION local_cache.tables(
    OUT relation regclass, OUT namespace text, OUT served boolean, OUT reason text,
    OUT entries bigint, OUT bytes bigint, OUT hits bigint, OUT misses bigint, OUT invalidations bigint)
    RETURNS SETOF record ROWS 100 SET search_path = pg_catalog, pg_temp
    LANGUAGE c AS 'MODULE_PATHNAME', 'pg_local_cache_tables';

CREATE FUNCTION local_cache.verify(relation regclass, OUT rows_checked bigint, OUT mismatches bigint)
    STRICT SET search_path = pg_catalog, pg_temp
    LANGUAGE c AS 'MODULE_PATHNAME', 'pg_local_cache_verify';

-- The query's names must resolve as they do for the caller, so search_path stays.
CREATE FUNCTION local_cache.explain(query text)
    RETURNS jsonb STRICT
    LANGUAGE c AS 'MODULE_PATHNAME', 'pg_local_cache_explain';

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA local_cache FROM PUBLIC;

-- These show a role nothing that it cannot read anyway. USAGE on the schema still has to be granted.
GRANT EXECUTE ON FUNCTION
    local_cache.attachments(),
    local_cache.get(regclass, anyelement),
    local_cache.get(regclass, text),
    local_cache.get(regclass, text[]),
    local_cache.mget(regclass, anyarray),
    local_cache.mget(regclass, text)
TO PUBLIC;
GRANT SELECT ON local_cache.mapping TO PUBLIC;
