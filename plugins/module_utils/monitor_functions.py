"""The functions that are all the exporter's role may call.

They run as their owner and name the extension only in their bodies. So they never hold up
DROP EXTENSION, an upgrade cannot take their grants away, and they answer while the extension is absent.
"""

# Of the role, its schema, and the account that peer authentication maps to it.
NAME = "local_cache_monitor"
# Without the extension, the database's owner could put functions of their own in a schema local_cache.
_HAS_EXTENSION = "EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_local_cache')"
# If it is not, even the library's file may be gone.
_IS_PRELOADED = "current_setting('pg_local_cache.build_id', true) IS NOT NULL"
FUNCTIONS = {
    "status": (
        "jsonb",
        f"""
DECLARE
    server jsonb := jsonb_build_object(
        'up', {_IS_PRELOADED},
        'enabled', coalesce(current_setting('pg_local_cache.enabled', true), 'on') = 'on',
        'in_recovery', pg_is_in_recovery(),
        'extension_created', {_HAS_EXTENSION});
BEGIN
    IF {_IS_PRELOADED} AND {_HAS_EXTENSION} THEN
        RETURN server || local_cache.stats() || local_cache.health();
    END IF;
    RETURN server;
END""",
    ),
    "tables": (
        'TABLE ("table" text, served boolean, entries bigint, bytes bigint, '
        "hits_total bigint, misses_total bigint, invalidations_total bigint)",
        f"""
BEGIN
    IF {_IS_PRELOADED} AND {_HAS_EXTENSION} THEN
        RETURN QUERY SELECT t.relation::text, t.served, t.entries, t.bytes, t.hits, t.misses, t.invalidations
                       FROM local_cache.tables() AS t;
    END IF;
END""",
    ),
    "stores": (
        "TABLE (store text, lag_seconds float8, failing boolean, expired_total bigint, evicted_total bigint)",
        """
BEGIN
    -- A view of anyone else's would run their code with this function's rights.
    IF (SELECT count(*) = 2 FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace,
               unnest(ARRAY[c.relowner, n.nspowner]) AS owner JOIN pg_roles AS r ON r.oid = owner
         WHERE (n.nspname, c.relname) = ('local_cache_kv', 'sweep_status') AND r.rolsuper) THEN
        RETURN QUERY SELECT s.store, s.seconds_behind, s.failing, s.expired_total, s.evicted_total
                       FROM local_cache_kv.sweep_status AS s;
    END IF;
END""",
    ),
    # node_exporter knows nothing of a single cgroup. A limit on any ancestor binds too.
    "cgroups": (
        "TABLE (cgroup text, memory_limit_bytes numeric, memory_used_bytes numeric)",
        r"""
DECLARE
    own text;
    is_v1 boolean;
    directory text;
    stat text;
BEGIN
    own := pg_read_file('/proc/self/cgroup', 0, 65536, true);
    is_v1 := own ~ '(?n)^\d+:memory:';
    cgroup := substring(own FROM CASE WHEN is_v1 THEN '(?n)^\d+:memory:(.*)' ELSE '(?n)^0::(.*)' END);
    WHILE cgroup LIKE '/%' LOOP
        directory := '/sys/fs/cgroup' || CASE WHEN is_v1 THEN '/memory' ELSE '' END || cgroup || '/memory.';
        memory_limit_bytes := substring(pg_read_file(
            directory || CASE WHEN is_v1 THEN 'limit_in_bytes' ELSE 'max' END, 0, 64, true) FROM '\d+');
        IF memory_limit_bytes < 2::numeric ^ 62 THEN
            stat := pg_read_file(directory || 'stat', 0, 65536);
            -- The kernel gives up file cache on demand.
            SELECT pg_read_file(directory || CASE WHEN is_v1 THEN 'usage_in_bytes' ELSE 'current' END, 0, 64)
                       ::numeric - sum(cache[1]::numeric)
              INTO memory_used_bytes
              FROM regexp_matches(
                  stat, '^' || CASE WHEN is_v1 THEN 'total_' ELSE '' END || '(?:in)?active_file (\d+)', 'gn'
              ) AS cache;
            RETURN NEXT;
        END IF;
        EXIT WHEN cgroup = '/';
        cgroup := coalesce(substring(cgroup FROM '(.+)/'), '/');
    END LOOP;
EXCEPTION WHEN insufficient_privilege THEN
    RETURN;
END""",
    ),
}
DEFINITIONS = "".join(
    f"CREATE FUNCTION {NAME}.{name}() RETURNS {result} LANGUAGE plpgsql "
    f"SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $body${body}$body$;"
    for name, (result, body) in FUNCTIONS.items()
)
