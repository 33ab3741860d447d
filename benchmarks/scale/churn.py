"""Whether memory levels off: changes as fast as a small cluster takes them, with default bounds."""

import asyncio
import sqlite3
import statistics
import time
from contextlib import closing

from benchmarks.processes import rss_mib
from benchmarks.report import progress
from benchmarks.scale import cluster
from benchmarks.scale.cluster import Shape
from benchmarks.scale.run import Run, running

SHAPE = Shape(hosts=4, policies=40, running_apps=40, replicas=5)
CHANGES_TO_FILL = 10_000
"""The longest history is that of the revisions' stamps."""
LIVE_JOBS = 20
WRITERS = 5
SET_SIZE = 20_000
SET_CHANGES = 10
_CHANGES_PER_SAMPLE = 250


async def _change(run: Run, step: int) -> None:
    """Names, labels, selectors and addresses that never come again, as a leak would need."""
    ended = cluster.job(SHAPE, step - LIVE_JOBS) if step >= LIVE_JOBS else ()
    added = [run.relabelling(), *cluster.job(SHAPE, step)]
    await run.apply(added, list(map(cluster.key_of, ended)))


async def measure_churn(changes: int) -> dict[str, float]:
    """One host is dead throughout, so the controller keeps for it all that it ever would."""
    async with running(SHAPE) as (run, _):
        run.disconnect("host-0")
        started, samples = time.monotonic(), []
        for step in range(0, CHANGES_TO_FILL + changes, WRITERS):
            await asyncio.gather(*(_change(run, step + each) for each in range(WRITERS)))
            if (step + WRITERS) % _CHANGES_PER_SAMPLE == 0:
                samples.append(rss_mib(run.controller.pid))
        minutes = (time.monotonic() - started) / 60
        progress(f"  MiB under churn: {[round(sample, 1) for sample in samples]}")

        for size in range(SET_SIZE, SET_SIZE + SET_CHANGES + 1):
            await run.apply([cluster.network_set(size)])
        run.end(run.controller)
        with closing(sqlite3.connect(run.folder / "store.db")) as store:
            newest = "SELECT length(value) FROM entries WHERE key LIKE 'history/%' ORDER BY rowid"
            sizes = [size for (size,) in store.execute(newest)][-SET_CHANGES:]
    full = samples[CHANGES_TO_FILL // _CHANGES_PER_SAMPLE - 1 :]
    return {
        "churn_minutes": minutes,
        "churn_changes": CHANGES_TO_FILL + changes,
        "churn_memory_growth": full[-1] / full[0],
        "history_bytes_per_set_entry": statistics.mean(sizes),
    }
