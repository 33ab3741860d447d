"""From a request to the code that serves it."""

import inspect
from collections.abc import Sequence
from typing import Any

from ripstop.rpc.errors import ErrorCode, NoSuchProtocolError, RpcServerError
from ripstop.rpc.protobuf.meta_info import MetaInfoService, ProtocolMetaInfo
from ripstop.rpc.serialization.engine import Dispatcher, Operation, ProtocolSpec
from ripstop.rpc.server.call import Route
from ripstop.rpc.server.metrics import MethodMetrics
from ripstop.rpc.transport.caller import Caller
from ripstop.rpc.transport.headers import RpcKind

Service = tuple[ProtocolSpec, object]


def make_dispatchers(services: Sequence[Service]) -> dict[int, Dispatcher]:
    """One for each engine in use, by the number that request headers give it."""
    meta_info = ProtocolMetaInfo.spec, MetaInfoService([spec for spec, _ in services])
    dispatchers: dict[int, Dispatcher] = {}
    for spec, implementation in (meta_info, *services):
        if spec.engine.kind not in dispatchers:
            dispatchers[spec.engine.kind] = spec.engine.dispatcher()
        dispatchers[spec.engine.kind].add(spec, implementation)
    return dispatchers


class Router:
    def __init__(self, dispatchers: dict[int, Dispatcher]) -> None:
        self._dispatchers = dispatchers
        self._routes: dict[Operation, Route] = {}
        self.metrics: dict[str, MethodMetrics] = {}

    def route(self, kind: int, body: bytes, caller: Caller) -> tuple[Route, Sequence[Any]]:
        """Raises the RemoteError to answer with, if nothing serves the request."""
        dispatcher = self._dispatchers.get(kind)
        if dispatcher is None:
            if kind == RpcKind.RPC_WRITABLE:
                raise NoSuchProtocolError("Unknown protocol: this server has no Writable protocols")
            raise RpcServerError(f"Unknown rpc kind {kind}", code=ErrorCode.FATAL_INVALID_HEADER)
        operation, arguments = dispatcher.decode(body, caller)
        return self._routes.get(operation) or self._add_route(operation), arguments

    def _add_route(self, operation: Operation) -> Route:
        method = operation.method
        is_async = inspect.iscoroutinefunction(operation.handler)
        in_thread = not (is_async or getattr(operation.handler, "runs_inline", False))
        name = f"{method.protocol}/{method.version}/{method.name}"
        metrics = self.metrics.setdefault(name, MethodMetrics())
        route = Route(operation, in_thread, is_async, metrics)
        return self._routes.setdefault(operation, route)
