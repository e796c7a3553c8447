"""Eviction, refill and invalidation collide in a tiny cache while backends are cancelled and terminated."""

import multiprocessing
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, wait

import pytest

from tests.extension import resp, stress

SETTINGS = {
    "pg_local_cache.cache_entries": stress.ROWS // 8,
    "pg_local_cache.max_dirty_keys": 8,
    "restart_after_crash": "off",
    # Writers queue behind DDL while holding their groups, and only the deadlock check reorders the queue.
    "deadlock_timeout": "20ms",
}


def commit_prepared_transactions(db):
    """Not left to the writers, which may be terminated with one prepared."""
    for (name,) in db.run("SELECT gid FROM pg_prepared_xacts"):
        # It is busy until its backend has let go of it.
        assert db.outcome(f"COMMIT PREPARED '{name}'") in (None, "55000")


@pytest.mark.timeout(0)
def test_no_read_is_stale_or_torn(start_endpoint, pytestconfig):
    endpoint = start_endpoint(SETTINGS, workers=2)
    server = endpoint.server
    db = server.session()
    db.run(stress.SCHEMA)
    db.attach("t")
    resp.attach_writable(db, "notes")
    context = multiprocessing.get_context("spawn")
    finished = context.Event()
    shared = (context.Array("q", stress.GROUPS), context.Array("q", stress.NOTES), finished, endpoint.port)
    work = [(stress.write, pytestconfig.option.stress_writes)] * 2
    work += [(stress.read, None)] * 3 + [(stress.disturb, None)]
    work += [(stress.write_note, None), (stress.read_note, None)]

    with server.counting() as counted, ProcessPoolExecutor(len(work), context, stress.share, shared) as pool:
        processes = [
            pool.submit(stress.repeat, step, server.cluster, seed, rounds)
            for seed, (step, rounds) in enumerate(work)
        ]
        try:
            while (progress := wait(processes, timeout=0.002)).not_done:
                commit_prepared_transactions(db)
                if progress.done:
                    finished.set()
        finally:
            finished.set()
        outcomes = sum((process.result() for process in processes), Counter())

    print(dict(outcomes), {name: count for name, count in vars(counted).items() if count})
    assert min(outcomes["cancelled"], outcomes["terminated"]) > 0
    assert min(counted.hits, counted.evictions, counted.invalidations, counted.dirty_key_limit_fallbacks) > 0
    assert min(counted.cache_hits, counted.negative_hits, counted.database_writes) > 0
    assert counted.corrupt_entries == 0
