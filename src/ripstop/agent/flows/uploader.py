"""Takes a host's records to the controllers."""

import asyncio
import logging
import os
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from ripstop import rpc
from ripstop.flows.record import SKIPPED, FlowRecord
from ripstop.messages import flows_pb2 as pb
from ripstop.plumbing.clock import now_ms
from ripstop.plumbing.waiting import wait_at_most
from ripstop.protocols.errors import NotYet, Refused
from ripstop.protocols.flows import FlowsProtocol
from ripstop.protocols.target import Target

log = logging.getLogger(__name__)

MAX_BACKLOG_BYTES = 4 << 20
"""What waits for a controller that is away. The host's own files have the rest."""
_HEARTBEAT_SECONDS, _RETRY_SECONDS = 5.0, 1.0
_ONCE = rpc.RetryPolicy(attempts=1, attempt_timeout=3.0)


class _Upload(NamedTuple):
    batch: pb.Batch
    events: int


class _ControllerQueue:
    """The uploads that wait for one controller. While there are none, it sends empty batches."""

    def __init__(self, address: str, target: Target, heartbeat: pb.Batch) -> None:
        self.proxy = rpc.get_proxy(FlowsProtocol, address, retry=_ONCE, **target.proxy_options)
        self.is_up = True
        self._heartbeat = heartbeat
        self._backlog: deque[_Upload] = deque()
        self._size = self._lost = 0
        self._due = asyncio.Event()

    def send(self, upload: _Upload) -> None:
        """With no room, the newest is left out: the oldest may be on its way."""
        if self._size >= MAX_BACKLOG_BYTES:
            self._lost += upload.events
            return
        self._backlog.append(upload)
        self._size += upload.batch.ByteSize()
        self._due.set()

    async def run(self) -> None:
        while True:
            self._due.clear()
            try:
                await self._deliver()
                self.is_up = True
            except rpc.RpcError as error:
                log.debug("cannot hand in flows yet: %s", error)
                self.is_up = isinstance(error, NotYet)
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            await wait_at_most(self._due, _HEARTBEAT_SECONDS)

    async def _deliver(self) -> None:
        if not self._backlog:
            await self.proxy.report.aio(self._heartbeat)
        while self._backlog:
            batch = self._backlog[0].batch
            try:
                await self.proxy.report.aio(batch)
            except NotYet:
                raise
            except Refused as error:
                log.warning("the controller refused some flows: %s", error)
            self._backlog.popleft()
            self._size -= batch.ByteSize()
            if self._lost and not self._backlog:
                self._report_lost()

    def _report_lost(self) -> None:
        now, node = now_ms(), self._heartbeat.node
        lost, self._lost = FlowRecord(now, now, now, node, SKIPPED, "", count=self._lost), 0
        self.send(_pack(self._heartbeat, [lost]))


def _pack(heartbeat: pb.Batch, records: Sequence[FlowRecord]) -> _Upload:
    from ripstop.flows.avro import encode  # An idle agent need not load Avro.

    batch = pb.Batch(id=os.urandom(8), records=encode(records))
    batch.MergeFrom(heartbeat)
    return _Upload(batch, sum(record.count or 1 for record in records))


class Uploader:
    def __init__(self, node: str, target: Target, logs_allowed: bool) -> None:
        self._heartbeat = pb.Batch(node=node, logs_allowed=logs_allowed)
        self._queues = [
            _ControllerQueue(address, target, self._heartbeat) for address in target.addresses
        ]

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for queue in self._queues:
                    tasks.create_task(queue.run())
        finally:
            for queue in self._queues:
                rpc.stop_proxy(queue.proxy)

    async def upload(self, records: Sequence[FlowRecord]) -> Sequence[FlowRecord]:
        """Returns them with the names that a controller adds, or unchanged if none answers."""
        from ripstop.flows.avro import decode

        upload = _pack(self._heartbeat, records)
        for queue in filter(lambda queue: queue.is_up, self._queues):
            try:
                upload.batch.records = (await queue.proxy.describe.aio(upload.batch)).records
            except rpc.RpcError as error:
                queue.is_up = isinstance(error, Refused)
            else:
                upload.batch.is_described, records = True, decode(upload.batch.records)
                break
        for queue in self._queues:
            queue.send(upload)
        return records
