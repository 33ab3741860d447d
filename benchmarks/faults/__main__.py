"""Faults in a cluster of 3 controllers, 3 etcd members and 10 hosts, under writes and probes.

docs/high-availability.md gives the method. The exit status is 1 if a safety figure is not 0.
"""

import argparse
import asyncio
import math
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.faults import policy, writes
from benchmarks.faults.faults import Faults
from benchmarks.faults.ledger import Ledger
from benchmarks.faults.machines import Cluster, ripstop
from benchmarks.faults.probes import Probes
from benchmarks.faults.workloads import Workloads
from benchmarks.report import report
from ripstop.lab.sandbox import SCRATCH, run_sandboxed

SAFETY = ("lost_writes", "wrong_verdicts", "lost_probes", "duplicate_addresses")
_EFFORT = (
    *("faults", "probes", "attaches", "failed_attaches", "attaches_lost_to_faults"),
    *("reused_addresses", "failed_saves"),
)
_CHURNERS = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200, help="at least this many")
    parser.add_argument("--hosts", type=int, default=10, choices=range(3, 51), metavar="N")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--brief", action="store_true", help="end each fault as soon as possible")
    parser.add_argument("--only", metavar="TEXT", default="", help="faults whose name has this")
    parser.add_argument(
        "--sabotage",
        action="append",
        default=[],
        choices=("flush-rules", "blackhole", "rewind-store"),
        help="break a safety rule, to see the drill catch it",
    )
    parser.add_argument("--logs", type=Path, help="a folder to keep the daemons' logs in")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    figures = run_sandboxed(partial(_in_sandbox, options))
    report(figures, as_json=options.json)
    sys.exit(any(figures[key] for key in SAFETY))


def _in_sandbox(options: argparse.Namespace) -> dict[str, float]:
    ledger = Ledger()
    try:
        with ThreadPoolExecutor(16) as threads, Cluster(SCRATCH, options.hosts) as cluster:
            try:
                asyncio.run(_drill(cluster, ledger, threads, options))
            finally:
                ledger.ending.set()
    finally:
        if options.logs:
            options.logs.mkdir(parents=True, exist_ok=True)
            for log in SCRATCH.glob("*.log"):
                shutil.copy(log, options.logs)
    return _figures(ledger)


async def _drill(
    cluster: Cluster, ledger: Ledger, threads: ThreadPoolExecutor, options: argparse.Namespace
) -> None:
    workloads = Workloads(cluster.hosts, ledger)
    probes = cluster.enter_context(Probes(cluster, ledger, workloads, options.seed))
    faults = Faults(cluster, ledger, workloads, probes, options.seed)
    faults.sabotage = options.sabotage
    if options.brief:
        faults.longest_hold = 0.5
    cluster.start_control_plane()
    await faults.until("the controllers", cluster.is_listening)
    cluster.join_hosts()
    with cluster.admin(0, 1, 2) as admin:
        admin.apply(policy.inventory(cluster.hosts))
        early_backup = admin.backup()

    async def in_thread(work: Callable[..., None], *arguments: object) -> None:
        await asyncio.wrap_future(threads.submit(work, *arguments))

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(in_thread(writes.write_generations, cluster, ledger))
        for number in range(len(cluster.controllers)):
            tasks.create_task(in_thread(writes.follow_reports, cluster, ledger, number))
        for host in cluster.hosts:
            host.start()
        for _ in range(2):  # by the second write, each host has heard of the others' tunnels
            await faults.settled()
        probes.up.update(cluster.hosts)
        tasks.create_task(in_thread(probes.run))
        tasks.create_task(in_thread(writes.write_receipts, cluster, ledger))
        for number in range(_CHURNERS):
            tasks.create_task(in_thread(workloads.churn, options.seed + number))
        await faults.run(options.faults, options.only)
        await faults.settled()
        ledger.ending.set()
    if "rewind-store" in options.sabotage:
        (SCRATCH / "backup").write_bytes(early_backup)
        ripstop("restore", SCRATCH / "backup", "--replace", f"--etcd={cluster.etcd}")
    attached = [(each.name, str(each.place.address)) for each in workloads.visitors]
    writes.audit(cluster, ledger, attached)


def _figures(ledger: Ledger) -> dict[str, float]:
    for kind, seconds in sorted(ledger.failovers.items()):
        ledger.say(f"{kind}: {' '.join(f'{each:.1f}' for each in sorted(seconds))}")
    failovers = sorted(each for seconds in ledger.failovers.values() for each in seconds) or [0.0]
    return {
        **{key: ledger.counts[key] for key in SAFETY},
        "failover_p99_s": failovers[math.ceil(0.99 * len(failovers)) - 1],
        "failover_p50_s": statistics.median(failovers),
        "failovers": sum(map(len, ledger.failovers.values())),
        **{key: ledger.counts[key] for key in _EFFORT},
        "writes": len(ledger.receipts),
        "seconds": time.monotonic() - ledger.began,
        "load_average": os.getloadavg()[1],
    }


if __name__ == "__main__":
    main()
