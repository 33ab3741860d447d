"""One real controller, thousands of simulated hosts, and how its costs grow with the cluster."""

import argparse
import asyncio
import gc
import itertools
import logging
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from benchmarks.processes import cpu_seconds, rss_mib
from benchmarks.report import progress, report
from benchmarks.scale import cluster
from benchmarks.scale.cluster import Manifest, Shape
from benchmarks.scale.hosts import SimulatedHost
from ripstop.kernel.netns import NetNamespace
from ripstop.manifests import Document
from ripstop.messages.admin_pb2 import Key
from ripstop.protocols.admin import AdminClient

CHANGES = 300
IDLE_SECONDS = 10
CHURN_PER_SECOND = 10
LIVE_JOBS = 100
DOCUMENTS_PER_APPLY = 5000
TIMEOUT = 600


class Run:
    """A controller with a cluster of one shape."""

    def __init__(self, shape: Shape, folder: Path) -> None:
        self.shape = shape
        self.folder = folder
        self.address = f"unix:{folder}/controller.sock"
        self.admin = AdminClient([self.address])
        self.hosts: list[asyncio.Task[None]] = []
        self._processes: list[subprocess.Popen[bytes]] = []
        self._rng = random.Random(1)

    def spawn(self, *arguments: str) -> subprocess.Popen[bytes]:
        with (self.folder / "log").open("ab") as log:
            command = [sys.executable, "-m", "ripstop", *arguments, "--data", str(self.folder)]
            command += ["--config", os.devnull]
            self._processes.append(subprocess.Popen(command, stderr=log))
            return self._processes[-1]

    def end(self, process: subprocess.Popen[bytes]) -> None:
        self._processes.remove(process)
        process.kill()
        process.wait()

    def end_all(self) -> None:
        while self._processes:
            self.end(self._processes[-1])

    def require_running(self) -> None:
        if any(process.poll() is not None for process in self._processes):
            raise RuntimeError((self.folder / "log").read_text()[-4000:])
        for host in self.hosts:
            if host.done() and not host.cancelled():
                host.result()

    async def start_controller(self) -> None:
        socket = Path(self.address.removeprefix("unix:"))
        socket.unlink(missing_ok=True)
        self.controller = self.spawn("controller", "--listen", self.address)
        while not socket.exists():
            self.require_running()
            await asyncio.sleep(0.05)

    async def apply(self, manifests: Iterable[Manifest], delete: Iterable[Key] = ()) -> int:
        texts = (Document.from_dict(body).to_json() for body in manifests)
        while part := list(itertools.islice(texts, DOCUMENTS_PER_APPLY)):
            revision = (await asyncio.to_thread(self.admin.apply, part, delete=delete)).revision
        return revision

    async def reach_all(self, revision: int, *names: str) -> None:
        deadline = time.monotonic() + TIMEOUT
        while behind := await asyncio.to_thread(self.admin.wait, revision, 5, names):
            self.require_running()
            if time.monotonic() > deadline:
                raise RuntimeError(f"{len(behind)} hosts never reached revision {revision}")

    async def connect_hosts(self, revision: int) -> float:
        """All at once, each asking for a snapshot."""
        started, names = time.monotonic(), [f"host-{n}" for n in range(self.shape.hosts)]
        self.hosts = [asyncio.create_task(SimulatedHost(n, self.address).run()) for n in names]
        await self.reach_all(revision, *names)
        return time.monotonic() - started

    def relabelling(self) -> Manifest:
        number = self._rng.randrange(self.shape.endpoints)
        return cluster.endpoint(self.shape, number, posing_as=self._rng.randint(1, 9))


@asynccontextmanager
async def running(shape: Shape) -> AsyncIterator[tuple[Run, dict[str, float]]]:
    progress(f"{shape.endpoints:,} endpoints, {shape.replicas} to an application")
    with tempfile.TemporaryDirectory() as folder:
        run = Run(shape, Path(folder))
        try:
            await run.start_controller()
            await run.apply(cluster.policies(shape))
            revision = await run.apply(cluster.endpoint(shape, n) for n in range(shape.endpoints))
            figures = {"connect_all_s": await run.connect_hosts(revision)}
            figures |= await measure_changes(run)
            progress(f"  {figures}")
            yield run, figures
        finally:
            for host in run.hosts:
                host.cancel()
            await asyncio.gather(*run.hosts, return_exceptions=True)
            run.admin.close()
            run.end_all()


async def cpu_share(pid: int) -> float:
    before, started = cpu_seconds(pid), time.monotonic()
    await asyncio.sleep(IDLE_SECONDS)
    return (cpu_seconds(pid) - before) / (time.monotonic() - started)


async def measure_changes(run: Run) -> dict[str, float]:
    """A change's cost is the controller's CPU, from the write until every host has reported."""
    pid = run.controller.pid
    await asyncio.sleep(IDLE_SECONDS)
    idle = await cpu_share(pid)
    latencies, before = [], cpu_seconds(pid)
    for _ in range(CHANGES):
        started = time.monotonic()
        await run.reach_all(await run.apply([run.relabelling()]))
        latencies.append(time.monotonic() - started)
    return {
        "change_cpu_ms": (cpu_seconds(pid) - before - idle * sum(latencies)) / CHANGES * 1000,
        "change_p50_ms": statistics.median(latencies) * 1000,
        "change_p99_ms": statistics.quantiles(latencies, n=100)[-1] * 1000,
        "controller_idle_cpu": idle,
        "controller_rss_mib": rss_mib(pid),
    }


async def measure_everyone(run: Run) -> dict[str, float]:
    """A change that every host needs; then a crash, and a change that all must hear after it."""
    times = []
    for port in range(2, 7):
        started = time.monotonic()
        await run.reach_all(await run.apply([cluster.guard(port)]))
        times.append(time.monotonic() - started)
    await run.apply([run.relabelling()])
    run.end(run.controller)
    started = time.monotonic()
    await run.start_controller()
    listening = time.monotonic()
    await run.reach_all(await run.apply([cluster.guard(1)]))
    return {
        "reach_all_hosts_s": statistics.median(times),
        "controller_restart_s": listening - started,
        "reconnect_all_s": time.monotonic() - listening,
    }


async def measure_idle_agent(run: Run) -> dict[str, float]:
    """A real agent takes the place of the first simulated host."""
    run.hosts[0].cancel()
    with NetNamespace.create() as namespace, namespace.entered():
        agent = run.spawn("agent", "--controller", run.address, "--name", "host-0")
    await run.reach_all(await run.apply([cluster.guard(7)]))
    await asyncio.sleep(IDLE_SECONDS)
    return {"agent_idle_cpu": await cpu_share(agent.pid), "agent_rss_mib": rss_mib(agent.pid)}


async def measure_churn(run: Run, minutes: float) -> dict[str, float]:
    """Memory at the end, over that after the first third, by when bounded histories are full."""
    started, samples, steps = time.monotonic(), [], 0
    while (elapsed := time.monotonic() - started) < minutes * 60:
        # Names, labels and selectors that never come again, as a leak would need.
        jobs = cluster.job(run.shape, steps)
        ended = cluster.job(run.shape, steps - LIVE_JOBS) if steps >= LIVE_JOBS else ()
        change = run.apply([run.relabelling(), *jobs], list(map(cluster.key_of, ended)))
        await asyncio.gather(change, asyncio.sleep(1 / CHURN_PER_SECOND))
        steps += 1
        if elapsed >= len(samples) * minutes * 2:
            samples.append(rss_mib(run.controller.pid))
    progress(f"  MiB under churn: {[round(sample) for sample in samples]}")
    growth = rss_mib(run.controller.pid) / samples[len(samples) // 3]
    return {"churn_minutes": minutes, "churn_changes": steps, "churn_memory_growth": growth}


async def measure(large: Shape, churn_minutes: float) -> dict[str, float]:
    async with running(replace(large, running_apps=large.running_apps // 10)) as (_, fewer_apps):
        pass
    async with running(replace(large, replicas=large.replicas // 10)) as (_, fewer_replicas):
        pass
    async with running(large) as (run, figures):
        figures |= await measure_everyone(run)
        figures |= await measure_churn(run, churn_minutes)
        figures |= await measure_idle_agent(run)
    return {
        "change_growth_10x": figures["change_cpu_ms"] / fewer_apps["change_cpu_ms"],
        # Here a change also concerns ten times as many hosts.
        "change_growth_10x_replicas": figures["change_cpu_ms"] / fewer_replicas["change_cpu_ms"],
        "memory_growth_10x": figures["controller_rss_mib"] / fewer_apps["controller_rss_mib"],
        **figures,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--hosts", type=int, default=2000)
    parser.add_argument("--policies", type=int, default=10_000, help="and ten endpoints for each")
    parser.add_argument("--churn-minutes", type=float, default=1)
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # The hosts share this one process, whose pauses would count against the controller.
    gc.set_threshold(200_000, 50, 100)
    logging.disable(logging.WARNING)  # each host would say that it has lost the controller
    shape = Shape(options.hosts, options.policies, running_apps=options.policies, replicas=10)
    report(asyncio.run(measure(shape, options.churn_minutes)), as_json=options.json)


main()
