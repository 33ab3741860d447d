"""Tells the controller which revision the host enforces, how its endpoints are, and its facts."""

import asyncio
import logging
from collections.abc import Callable

from ripstop import rpc
from ripstop.agent.sync.host_state import HostState
from ripstop.messages.dataplane_pb2 import FromDataplane
from ripstop.messages.feed_pb2 import EndpointReport, HostFacts, NodeReport
from ripstop.plumbing.waiting import wait_at_most
from ripstop.protocols.feed import FeedProtocol

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5
# A controller may die between taking a report and storing it.
_REPEAT_SECONDS = 30.0
_RETRY = rpc.RetryPolicy(attempts=1, attempt_timeout=2.0)


class Reporter:
    def __init__(
        self, feed: FeedProtocol, node: str, state: HostState, is_protected: Callable[[], bool]
    ) -> None:
        self._feed = feed
        self._node = node
        self._state = state
        self._is_protected = is_protected
        self.endpoints: dict[bytes, EndpointReport] = {}
        self.facts: Callable[[], HostFacts | None] = lambda: None
        self._due = asyncio.Event()

    def report_soon(self) -> None:
        self._due.set()

    def on_status(self, message: FromDataplane) -> None:
        payload = message.WhichOneof("payload") or ""
        kind, found, change = payload.partition("_endpoint_status_")
        if not found:
            return
        body = getattr(message, payload)
        key = kind.encode() + body.id.SerializeToString()
        if change == "remove":
            self.endpoints.pop(key, None)
        else:
            self.endpoints[key] = EndpointReport(
                kind=kind,
                name=body.id.workload_id if kind == "workload" else body.id.endpoint_id,
                status=body.status.status,
                reason=body.status.reason,
            )
        self.report_soon()

    async def run(self) -> None:
        while True:
            await wait_at_most(self._due, _REPEAT_SECONDS)
            self._due.clear()
            applied = await self._state.applied()
            report = NodeReport(
                node=self._node,
                applied=applied,
                endpoints=self.endpoints.values(),
                protected=self._is_protected(),
                facts=self.facts(),
            )
            try:
                await self._feed.report.with_options(retry=_RETRY).aio(report)
            except rpc.RpcError as error:
                log.debug("cannot report yet: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)
                self._due.set()
