"""A call as the server sees it, from its arrival to its response."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Protocol

from ripstop.rpc.errors import ErrorCode, RemoteError, RpcServerError
from ripstop.rpc.serialization.engine import Operation
from ripstop.rpc.server.metrics import MethodMetrics
from ripstop.rpc.server.responder import Responder
from ripstop.rpc.transport.caller import Caller
from ripstop.rpc.transport.header_patterns import CallHeader
from ripstop.rpc.transport.headers import error_response

log = logging.getLogger("ripstop.rpc.server")

Outcome = bytes | RemoteError
"""A response body, or what to answer instead."""

running: ContextVar[Call | None] = ContextVar("ripstop.rpc.call", default=None)


def current_call() -> Call:
    """The call that this handler is serving."""
    call = running.get()
    if call is None:
        raise RuntimeError("there is a current call only inside a handler")
    return call


def current_caller() -> Caller:
    """Who made the call that this handler is serving."""
    return current_call().caller


@dataclass(frozen=True, slots=True, eq=False)
class Route:
    """An operation, and how this server runs it."""

    operation: Operation
    in_thread: bool
    is_async: bool
    metrics: MethodMetrics


class CallConnection(Protocol):
    """The part of a call's connection that a Handler may use, from any thread."""

    closed: bool
    responder: Responder
    deferred: dict[Call, Callable[[], object]]
    """Calls whose result comes later, each with the way to cancel it."""

    def postpone(self, call: Call) -> None:
        """Takes a call back until the client has read the responses that wait for it."""


class Call:
    __slots__ = (
        "_header",
        "arguments",
        "arrived",
        "call_id",
        "caller",
        "connection",
        "on_outcome",
        "route",
        "size",
        "started",
    )

    def __init__(
        self,
        connection: CallConnection,
        caller: Caller,
        header: CallHeader,
        call_id: int,
        route: Route,
        arguments: Sequence[Any],
        size: int,
        arrived: float,
    ) -> None:
        self.connection = connection
        self.caller = caller
        self._header = header
        self.call_id = call_id
        self.route = route
        self.arguments = arguments
        self.size = size
        self.arrived = self.started = arrived
        self.on_outcome: Callable[[Outcome], None] | None = None

    @property
    def client_id(self) -> bytes:
        return self._header.parsed.client_id

    @property
    def retry_count(self) -> int:
        return max(self._header.parsed.retry_count, 0)

    @property
    def caller_context(self) -> str | None:
        text = self._header.parsed.caller_context.context
        return text if text and isinstance(text, str) else None

    def succeed(self, result: object, hold: bool = False) -> None:
        outcome: Outcome
        try:
            outcome = self.route.operation.encode(result)
        except Exception as error:
            log.exception("cannot encode the result of %s", self.route.operation.method)
            outcome = RpcServerError(
                f"Error serializing the response: {error}", code=ErrorCode.SERIALIZING_RESPONSE
            )
        self.answer(outcome, hold)

    def fail(self, error: BaseException) -> None:
        if isinstance(error, RemoteError):
            # It may have come from another server, whose code would be untrue of this one.
            self.answer(RemoteError(error.message, java_class=error.java_class))
            return
        log.error("the handler of %s failed", self.route.operation.method, exc_info=error)
        # Java cannot load this name, and so does not retry as it would for an IOException.
        self.answer(RemoteError(str(error), java_class=f"python.{type(error).__name__}"))

    def refuse(self, error: RemoteError) -> None:
        """Answers with an error, and counts nothing."""
        header = self._header.of(self.call_id)
        self.connection.responder.respond(error_response(header, error, fatal=False))

    def answer(self, outcome: Outcome, hold: bool = False) -> None:
        metrics = self.route.metrics
        metrics.queue_time.add(self.started - self.arrived)
        metrics.processing_time.add(perf_counter() - self.started)
        if self.on_outcome:
            self.on_outcome(outcome)
        if isinstance(outcome, bytes):
            frame = self._header.success_response(self.call_id, outcome)
            self.connection.responder.respond(frame, hold)
        else:
            metrics.errors += 1
            self.refuse(outcome)
