"""A controller's process, with its cluster and its simulated hosts."""

import asyncio
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.report import progress
from benchmarks.scale import cluster
from benchmarks.scale.cluster import Manifest, Shape
from benchmarks.scale.hosts import SimulatedHost
from ripstop.manifests.document import FORMAT_VERSION
from ripstop.messages.admin_pb2 import Key
from ripstop.protocols.admin import AdminClient

DOCUMENTS_PER_APPLY = 5000
TIMEOUT = 600


class Run:
    def __init__(self, shape: Shape, folder: Path) -> None:
        self.shape = shape
        self.folder = folder
        self.address = f"unix:{folder}/controller.sock"
        self.admin = AdminClient([self.address])
        self.hosts: dict[str, tuple[SimulatedHost, asyncio.Task[None]]] = {}
        self._processes: list[subprocess.Popen[bytes]] = []
        self._rng = random.Random(1)

    def spawn(self, *arguments: str, source: Path | None = None) -> subprocess.Popen[bytes]:
        """`source` is that of another commit."""
        environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
        with (self.folder / "log").open("ab") as log:
            command = [sys.executable, "-m", "ripstop", *arguments, "--data", str(self.folder)]
            command += ["--config", os.devnull]
            self._processes.append(subprocess.Popen(command, stderr=log, env=environment))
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
        for _, task in self.hosts.values():
            if task.done():
                task.result()

    async def start_controller(self, source: Path | None = None) -> None:
        socket = Path(self.address.removeprefix("unix:"))
        socket.unlink(missing_ok=True)
        self.controller = self.spawn("controller", "--listen", self.address, source=source)
        while not socket.exists():
            self.require_running()
            await asyncio.sleep(0.05)

    async def apply(self, manifests: Iterable[Manifest], delete: Iterable[Key] = ()) -> int:
        # The controller validates them, so `Document` would only slow this process down.
        stored = {"version": FORMAT_VERSION, "origin": ["<object>", 0]}
        texts = (json.dumps(stored | {"body": body}) for body in manifests)
        while part := list(itertools.islice(texts, DOCUMENTS_PER_APPLY)):
            revision = (await asyncio.to_thread(self.admin.apply, part, delete=delete)).revision
        return revision

    async def reach_all(self, revision: int, *names: str) -> None:
        deadline = time.monotonic() + TIMEOUT
        while behind := await asyncio.to_thread(self.admin.wait, revision, 5, names):
            self.require_running()
            if time.monotonic() > deadline:
                raise RuntimeError(f"{len(behind)} hosts never reached revision {revision}")

    async def reach_one(self, revision: int) -> None:
        while all(host.cursor.revision < revision for host, _ in self.hosts.values()):
            self.require_running()
            await asyncio.sleep(0.02)

    def connect(self, name: str) -> None:
        host = SimulatedHost(name, self.address, has_login=name == "host-1")
        self.hosts[name] = host, asyncio.create_task(host.run())

    def disconnect(self, name: str) -> None:
        self.hosts.pop(name)[1].cancel()

    def relabelling(self) -> Manifest:
        number = self._rng.randrange(self.shape.endpoints)
        return cluster.endpoint(self.shape, number, posing_as=self._rng.randint(1, 9))


@asynccontextmanager
async def running(shape: Shape) -> AsyncIterator[tuple[Run, float]]:
    """Also gives the seconds in which all hosts connected at once, and took their snapshots."""
    progress(f"{shape.endpoints:,} endpoints, {shape.replicas} to an application")
    with tempfile.TemporaryDirectory() as folder:
        run = Run(shape, Path(folder))
        try:
            await run.start_controller()
            await run.apply(cluster.policies(shape))
            revision = await run.apply(cluster.endpoint(shape, n) for n in range(shape.endpoints))
            started = time.monotonic()
            for number in range(shape.hosts):
                run.connect(f"host-{number}")
            await run.reach_all(revision, *run.hosts)
            yield run, time.monotonic() - started
        finally:
            tasks = [task for _, task in run.hosts.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            run.admin.close()
            run.end_all()
