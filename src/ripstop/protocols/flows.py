"""The protocol by which hosts hand in their flows and people read them, and its client."""

from collections.abc import Sequence
from typing import Self

from ripstop import rpc
from ripstop.flows.reader import Chunk, CursorLost
from ripstop.messages import flows_pb2 as pb
from ripstop.protocols.target import Target

MAX_RECORDS = 512
"""In one batch."""
_ANSWER_SECONDS = 10.0


class FlowsProtocol(rpc.Protocol, name="ripstop.Flows", version=1):
    @rpc.method(idempotent=True)
    def describe(self, request: pb.Batch) -> pb.Described:
        """Adds names, labels, files and lines, and what staged policies would deny."""
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def report(self, request: pb.Batch) -> pb.Stored:
        """A host tells every controller, so that each has the whole cluster's log."""
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def fetch(self, request: pb.FetchRequest) -> pb.FetchResponse:
        raise NotImplementedError


class FlowsClient:
    """A source for a `FlowReader`."""

    def __init__(self, target: Target) -> None:
        self.silent_hosts: Sequence[str] = ()
        self.denied_only_hosts: Sequence[str] = ()
        self._proxy = rpc.get_proxy(FlowsProtocol, list(target.addresses), **target.proxy_options)

    def fetch(self, cursor: str, since_ms: int, wait: float = 0) -> Chunk:
        request = pb.FetchRequest(cursor=cursor, since_ms=since_ms, wait_ms=int(wait * 1000))
        retry = rpc.RetryPolicy(attempt_timeout=wait + _ANSWER_SECONDS)
        answer = self._proxy.fetch.with_options(retry=retry)(request)
        self.silent_hosts, self.denied_only_hosts = answer.silent_hosts, answer.denied_only_hosts
        if answer.cursor_lost:
            raise CursorLost
        return Chunk(answer.data, answer.cursor, answer.file, answer.problem, answer.is_last)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        rpc.stop_proxy(self._proxy)
