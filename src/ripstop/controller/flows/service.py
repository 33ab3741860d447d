"""Serves the flows protocol, from this controller's own copy of the cluster's log."""

import asyncio
import contextlib
import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import ip_address

from ripstop.controller.catalog import Catalog
from ripstop.controller.flows.enricher import Enricher
from ripstop.controller.nodes import Nodes
from ripstop.controller.trust.access import Access, Role
from ripstop.flows import avro
from ripstop.flows.archive import Archive
from ripstop.flows.record import SKIPPED, TIMES, FlowRecord
from ripstop.flows.token_bucket import TokenBucket
from ripstop.flows.writer import FlowWriter
from ripstop.messages import flows_pb2 as pb
from ripstop.plumbing.waiting import wait_at_most
from ripstop.protocols.errors import NotYet, Refused
from ripstop.protocols.flows import MAX_RECORDS

log = logging.getLogger(__name__)

_MAX_CPU_TOTAL, _MAX_CPU_PER_HOST = 0.25, 0.1
"""Fractions of the loop's time, so that a flood of flows never holds up a change of policy."""
_BURST_SECONDS = 1.0
_MAX_BYTES = 4 << 20
_SILENT_SECONDS = 20.0
_MAX_WAIT_MS = 30_000
_PRUNE_SECONDS = 600.0
_YEAR_9999_MS = 253_370_764_800_000


@dataclass
class _Reporter:
    budget: TokenBucket = field(
        default_factory=lambda: TokenBucket(_MAX_CPU_PER_HOST, _BURST_SECONDS)
    )
    heard: float = -_SILENT_SECONDS
    logs_allowed: bool = False
    last_batch: bytes = b""


class FlowsService:
    def __init__(self, writer: FlowWriter, catalog: Catalog, nodes: Nodes, access: Access) -> None:
        self._archive = Archive(writer.folder)
        self._writer = writer
        self._catalog = catalog
        self._nodes = nodes
        self._access = access
        self._reporters: defaultdict[str, _Reporter] = defaultdict(_Reporter)
        self._budget = TokenBucket(_MAX_CPU_TOTAL, _BURST_SECONDS)
        self._writing = asyncio.Lock()
        self._written = asyncio.Event()
        self._copy = os.urandom(6).hex()

    @cached_property
    def _enricher(self) -> Enricher:
        """Made on first use, so that a cluster without flows does not pay to update it."""
        return Enricher(self._catalog, self._nodes)

    async def describe(self, request: pb.Batch) -> pb.Described:
        self._access.require_node(request.node)
        with self._charged_to(request.node):
            return pb.Described(records=avro.encode(self._enricher.enrich(_read(request))))

    async def report(self, request: pb.Batch) -> pb.Stored:
        self._access.require_node(request.node)
        reporter, enricher = self._reporters[request.node], self._enricher
        reporter.heard, reporter.logs_allowed = time.monotonic(), request.logs_allowed
        if request.records and request.id != reporter.last_batch:
            with self._charged_to(request.node):
                records = _read(request)
                records = records if request.is_described else enricher.enrich(records)
            reporter.last_batch = request.id
            try:
                await asyncio.shield(self._store(records))
            except OSError as error:
                reporter.last_batch = b""
                raise NotYet(f"cannot write the flow log: {error.strerror}") from error
        return pb.Stored()

    async def fetch(self, request: pb.FetchRequest) -> pb.FetchResponse:
        self._access.require(Role.READER)
        copy, _, cursor = request.cursor.partition(":")
        if request.cursor and copy != self._copy:
            return pb.FetchResponse(cursor_lost=True)
        written = self._written
        chunk = await asyncio.to_thread(self._archive.fetch, cursor, request.since_ms)
        if chunk.cursor == cursor and request.wait_ms:
            await wait_at_most(written, min(request.wait_ms, _MAX_WAIT_MS) / 1000)
            chunk = await asyncio.to_thread(self._archive.fetch, cursor, request.since_ms)
            self._access.require(Role.READER)
        chunk = chunk._replace(cursor=chunk.cursor and f"{self._copy}:{chunk.cursor}")
        response = pb.FetchResponse(**chunk._asdict())
        for name in sorted(filter(self._nodes.is_live, self._nodes.members)):
            reporter = self._reporters.get(name)
            if not reporter or time.monotonic() - reporter.heard > _SILENT_SECONDS:
                response.silent_hosts.append(name)
            elif not reporter.logs_allowed:
                response.denied_only_hosts.append(name)
        return response

    async def keep_pruning(self) -> None:
        while True:
            await asyncio.sleep(_PRUNE_SECONDS)
            try:
                await asyncio.to_thread(self._writer.prune)
            except OSError as error:
                log.warning("cannot delete old flows: %s", error)

    async def _store(self, records: list[FlowRecord]) -> None:
        async with self._writing:
            await asyncio.to_thread(self._writer.write, records)
        self._written.set()
        self._written = asyncio.Event()

    @contextlib.contextmanager
    def _charged_to(self, node: str) -> Iterator[None]:
        budgets = self._budget, self._reporters[node].budget
        if min(budget.left(time.monotonic()) for budget in budgets) <= 0:
            raise NotYet("the controller has more flows than it has time for")
        started = time.thread_time()
        try:
            yield
        finally:
            for budget in budgets:
                budget.spend(time.thread_time() - started)


def _read(batch: pb.Batch) -> list[FlowRecord]:
    try:
        if len(batch.records) > _MAX_BYTES:
            raise ValueError(f"a batch has at most {_MAX_BYTES} bytes")
        records = avro.decode(batch.records)
        if len(records) > MAX_RECORDS:
            raise ValueError(f"a batch has at most {MAX_RECORDS} records")
        for record in records:
            _check(record, batch.node)
    except (ValueError, avro.FlowLogError) as error:
        raise Refused(str(error)) from None
    return records


def _check(record: FlowRecord, node: str) -> None:
    """One bad record would spoil its block for every reader."""
    if record.host != node:
        raise ValueError(f"{node} may not report the flows of {record.host!r}")
    if not all(0 <= getattr(record, name) < _YEAR_9999_MS for name in TIMES):
        raise ValueError("a record's time is out of range")
    if record.direction not in ("", "ingress", "egress"):
        raise ValueError(f"{record.direction!r} is not a direction")
    if record.verdict != SKIPPED:
        ip_address(record.source.address)
        ip_address(record.destination.address)
