"""One real controller, thousands of simulated hosts, and how its costs grow with the cluster.

A restart begins with a kill, just after a change that most hosts have not heard of. The controller
serves again once it has committed a change to every host's policy, and one host has received that.
The controller of 0.1.0 is then restarted in the same way, on the same store, with the same hosts.
"""

import argparse
import asyncio
import compileall
import gc
import logging
import resource
import statistics
import subprocess
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.processes import cpu_seconds, rss_mib
from benchmarks.report import progress, report
from benchmarks.scale import cluster
from benchmarks.scale.churn import CHANGES_TO_FILL, measure_churn
from benchmarks.scale.cluster import Shape
from benchmarks.scale.run import Run, running
from ripstop.kernel.netns import NetNamespace

CHANGES = 300
SETTLE_SECONDS = 3
IDLE_SECONDS = 10
RELEASED = "61f05bf"
PARTS = ("tenths", "large", "released", "churn")


async def cpu_share(pid: int) -> float:
    before, started = cpu_seconds(pid), time.monotonic()
    await asyncio.sleep(IDLE_SECONDS)
    return (cpu_seconds(pid) - before) / (time.monotonic() - started)


async def measure_changes(run: Run) -> dict[str, float]:
    """A change's cost is the controller's CPU, from the write until every host has reported."""
    pid = run.controller.pid
    await asyncio.sleep(SETTLE_SECONDS)
    idle = await cpu_share(pid)
    latencies, before = [], cpu_seconds(pid)
    for _ in range(CHANGES):
        started = time.monotonic()
        await run.reach_all(await run.apply([run.relabelling()]))
        latencies.append(time.monotonic() - started)
    figures = {
        "change_cpu_ms": (cpu_seconds(pid) - before - idle * sum(latencies)) / CHANGES * 1000,
        "change_p50_ms": statistics.median(latencies) * 1000,
        "change_p99_ms": statistics.quantiles(latencies, n=100)[-1] * 1000,
        "controller_idle_cpu": idle,
        "controller_rss_mib": rss_mib(pid),
    }
    progress(f"  {figures}")
    return figures


async def measure_everyone(run: Run) -> dict[str, float]:
    """A change that every host needs."""
    times = []
    for port in range(2, 7):
        started = time.monotonic()
        await run.reach_all(await run.apply([cluster.guard(port)]))
        times.append(time.monotonic() - started)
    return {"reach_all_hosts_s": statistics.median(times)}


async def measure_restart(run: Run, port: int, source: Path | None = None) -> dict[str, float]:
    """Each time is from the start of the process."""
    await run.apply([run.relabelling()])
    run.end(run.controller)
    started = time.monotonic()
    await run.start_controller(source)
    figures = {"controller_restart_s": time.monotonic() - started}
    revision = await run.apply([cluster.guard(port)])
    await run.reach_one(revision)
    figures["serves_again_s"] = time.monotonic() - started
    await run.reach_all(revision)
    figures["all_hosts_again_s"] = time.monotonic() - started
    figures["reconnect_all_s"] = figures["all_hosts_again_s"] - figures["controller_restart_s"]
    figures["restarted_rss_mib"] = rss_mib(run.controller.pid)
    progress(f"  {figures}")
    return figures


async def measure_released(run: Run, ours: dict[str, float]) -> dict[str, float]:
    """Nothing, in a checkout that lacks that commit."""
    root = Path(__file__).parents[2]
    archive = subprocess.run(["git", "archive", RELEASED, "src"], cwd=root, capture_output=True)
    if archive.returncode:
        progress(f"  no comparison with {RELEASED}: {archive.stderr.decode().strip()}")
        return {}
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=run.folder, check=True)
    await asyncio.to_thread(compileall.compile_dir, run.folder / "src", quiet=1)
    released = await measure_restart(run, 9, run.folder / "src")
    return {
        "restart_vs_released": ours["serves_again_s"] / released["serves_again_s"],
        "all_hosts_again_vs_released": ours["all_hosts_again_s"] / released["all_hosts_again_s"],
        **{f"released_{key}": value for key, value in released.items()},
    }


async def measure_idle_agent(run: Run) -> dict[str, float]:
    """A real agent takes the place of the first simulated host for a while."""
    run.disconnect("host-0")
    with NetNamespace.create() as namespace, namespace.entered():
        agent = run.spawn("agent", "--controller", run.address, "--name", "host-0")
    await run.reach_all(await run.apply([cluster.guard(7)]))
    await asyncio.sleep(SETTLE_SECONDS)
    figures = {"agent_idle_cpu": await cpu_share(agent.pid), "agent_rss_mib": rss_mib(agent.pid)}
    run.end(agent)
    run.connect("host-0")
    return figures


async def measure_smaller(shape: Shape) -> dict[str, float]:
    async with running(shape) as (run, _):
        return await measure_changes(run)


async def measure(large: Shape, parts: list[str], churn_changes: int) -> dict[str, float]:
    figures: dict[str, float] = {}
    if "large" in parts:
        async with running(large) as (run, connect_all_s):
            figures = {"connect_all_s": connect_all_s, **await measure_changes(run)}
            figures |= await measure_everyone(run)
            figures |= await measure_idle_agent(run)
            figures |= await measure_restart(run, 8)
            if "released" in parts:
                figures |= await measure_released(run, figures)
    if "large" in parts and "tenths" in parts:
        fewer_apps = await measure_smaller(replace(large, running_apps=large.running_apps // 10))
        fewer_replicas = await measure_smaller(replace(large, replicas=large.replicas // 10))
        cost, memory = figures["change_cpu_ms"], figures["controller_rss_mib"]
        figures["change_growth_10x"] = cost / fewer_apps["change_cpu_ms"]
        # Here a change also concerns ten times as many hosts.
        figures["change_growth_10x_replicas"] = cost / fewer_replicas["change_cpu_ms"]
        figures["memory_growth_10x"] = memory / fewer_apps["controller_rss_mib"]
    if "churn" in parts:
        figures |= await measure_churn(churn_changes)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--hosts", type=int, default=2000)
    parser.add_argument("--policies", type=int, default=10_000, help="and ten endpoints for each")
    after_filling = f"after the {CHANGES_TO_FILL:,} that fill the histories"
    parser.add_argument("--churn-changes", type=int, default=2500, help=after_filling)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # The hosts share this one process, whose pauses would count against the controller.
    gc.set_threshold(200_000, 50, 100)
    logging.disable(logging.WARNING)  # each host would say that it has lost the controller
    shape = Shape(options.hosts, options.policies, running_apps=options.policies, replicas=10)
    report(asyncio.run(measure(shape, options.only, options.churn_changes)), as_json=options.json)


main()
