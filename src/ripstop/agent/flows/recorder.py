"""From the kernel's decisions and connections to records, on disk and at the controllers."""

import asyncio
import contextlib
import logging
import socket
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence

from ripstop.agent.flows.aggregator import MAX_WAITING, Aggregator, Counts, Key
from ripstop.agent.flows.conntrack_scanner import ConntrackScanner
from ripstop.agent.flows.lookups import OPEN, LookupsCache
from ripstop.agent.flows.uploader import Uploader
from ripstop.agent.names.answers import RecentAnswers
from ripstop.flows.record import SKIPPED, FlowRecord
from ripstop.flows.writer import FlowWriter
from ripstop.host.settings import FLOW_LOG_GROUP, DataplaneSettings
from ripstop.kernel.firewall.counters import unlogged_counts
from ripstop.kernel.netns import NetNamespace
from ripstop.kernel.nflog import LogReader, open_log
from ripstop.kernel.sysctls import Sysctls
from ripstop.kernel.traffic import ACCOUNTING, Flow, flow_of
from ripstop.plumbing.clock import now_ms
from ripstop.protocols.target import Target

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_SCAN_SECONDS = 10.0
_COUNTER_SECONDS = 2.0
_COMPACTION_SECONDS = 600.0
_HEAD_BYTES, _BATCH, _MAX_BATCHES_PER_READ = 96, 64, 4


def open_decision_log() -> socket.socket:
    return open_log(FLOW_LOG_GROUP, head=_HEAD_BYTES, batch=_BATCH)


class Recorder:
    def __init__(
        self,
        settings: DataplaneSettings,
        decisions: socket.socket,
        writer: FlowWriter,
        target: Target,
        answers: RecentAnswers,
    ) -> None:
        self._node = node = settings.node
        self.lookups = LookupsCache(node, answers)
        self.problem = ""
        self._settings = settings
        self._socket = decisions
        self._decisions = LogReader(decisions)
        self._writer = writer
        self._uploader = Uploader(node, target, logs_allowed=settings.flow_log == "all")
        # Apart, so that a flood of denies leaves room for what is allowed.
        self._passed, self._denied = Aggregator(), Aggregator()
        self._allowed_by: OrderedDict[tuple[Flow, str], str] = OrderedDict()
        self._skipped = self._heard = self._logged_ms = 0
        self._busy = asyncio.Event()

    async def run(self, backend: Callable[[], str]) -> None:
        """Until cancelled. No fault in here may end the agent, which has more important work."""
        loop = asyncio.get_running_loop()
        loop.add_reader(self._socket, self._read)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._uploader.run())
                tasks.create_task(self._keep_writing())
                tasks.create_task(self._count_unlogged(backend))
                tasks.create_task(self._keep_pruning())
                if self._settings.flow_log == "all":
                    tasks.create_task(self._keep_scanning())
        except Exception:
            log.exception("the flow log failed")
            self.problem = "the flow log has failed; restart the agent"
        finally:
            loop.remove_reader(self._socket)
            with contextlib.suppress(OSError):
                self._writer.write(self._records(self._passed.take_all() + self._denied.take_all()))

    def _read(self) -> None:
        now = now_ms()
        for prefix, packet in self._decisions.read(_MAX_BATCHES_PER_READ):
            self._heard += 1
            flow, is_denied = flow_of(packet), prefix.startswith("D")
            aggregator = self._denied if is_denied else self._passed
            if not flow or not (counts := aggregator.counts((flow, prefix), now)):
                self._skipped += 1
                continue
            if not counts.count and not is_denied:
                self._note_allowed(flow, prefix)
            counts.count += 1
        self._busy.set()

    def _note_allowed(self, flow: Flow, prefix: str) -> None:
        key = flow, "egress" if prefix[1:2] == "E" else "ingress"
        self._allowed_by[key] = prefix
        self._allowed_by.move_to_end(key)
        if len(self._allowed_by) > MAX_WAITING:
            self._allowed_by.popitem(last=False)

    def _add_open(
        self, flow: Flow, direction: str, connections: int, packets: int, size: int
    ) -> None:
        prefix = self._allowed_by.get((flow, direction)) or OPEN[direction]
        if counts := self._passed.counts((flow, prefix), now_ms()):
            counts.connections = max(counts.connections, connections)
            counts.packets += packets
            counts.bytes += size
        else:
            self._skipped += connections
        self._busy.set()

    async def _keep_writing(self) -> None:
        while True:
            await self._busy.wait()
            await asyncio.sleep(_TICK_SECONDS)
            now = time.monotonic()
            records = self._records(self._passed.take(now) + self._denied.take(now))
            if not self._passed and not self._denied:
                self._busy.clear()
            if records:
                await self._store(await self._uploader.upload(records))

    def _records(self, entries: Iterable[tuple[Key, Counts]]) -> list[FlowRecord]:
        # A reader that changes controllers goes by this time, so no two batches may share it.
        self._logged_ms = now = max(now_ms(), self._logged_ms + 1)
        records = []
        for key, counts in entries:
            with contextlib.suppress(ValueError):  # Another program may log to our group.
                records.append(self.lookups.record(key, counts, now))
        if skipped := self._skipped + self._decisions.lost:
            records.append(FlowRecord(now, now, now, self._node, SKIPPED, "", count=skipped))
            self._skipped = self._decisions.lost = 0
        return records

    async def _store(self, records: Sequence[FlowRecord]) -> None:
        writing = asyncio.get_running_loop().run_in_executor(None, self._writer.write, records)
        try:
            await asyncio.shield(writing)
            self.problem = ""
        except OSError as error:
            self.problem = f"cannot write the flow log: {error.strerror}"
        finally:
            await asyncio.wait([writing])  # The last write, on stopping, must come after it.

    async def _count_unlogged(self, backend: Callable[[], str]) -> None:
        """Asking iptables is costly, so only after enough packets to have reached a limit."""
        counted: dict[tuple[int, str], int] | None = None
        was_busy = False
        while True:
            is_busy, self._heard = self._heard >= self._settings.flow_log_rate / 2, 0
            if backend() and (counted is None or is_busy or was_busy):
                with contextlib.suppress(OSError):
                    counts = await asyncio.to_thread(unlogged_counts, backend())
                    # What an earlier run of the agent left in the counters is not news.
                    self._skipped += 0 if counted is None else _growth(counted, counts)
                    counted = counts
                    self._busy.set()
            was_busy = is_busy
            await asyncio.sleep(_COUNTER_SECONDS if counted is not None else _TICK_SECONDS / 10)

    async def _keep_scanning(self) -> None:
        scanner = ConntrackScanner(self.lookups, self._add_open)
        while True:
            with contextlib.suppress(OSError), NetNamespace() as here:
                Sysctls(here).ensure(ACCOUNTING, "1")
            await asyncio.sleep(_SCAN_SECONDS)
            try:
                await scanner.once()
            except OSError as error:
                log.warning("cannot read the table of connections: %s", error)

    async def _keep_pruning(self) -> None:
        while True:
            await asyncio.sleep(_COMPACTION_SECONDS)
            self.lookups.forget_removed()
            with contextlib.suppress(OSError):
                await asyncio.to_thread(self._writer.prune)


def _growth(before: dict[tuple[int, str], int], now: dict[tuple[int, str], int]) -> int:
    """A counter that went down has started again."""
    return sum(n - before.get(key, 0) if n >= before.get(key, 0) else n for key, n in now.items())
