"""A proxy's method, and the three ways to call it."""

from __future__ import annotations

import asyncio
import inspect
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Generic, ParamSpec, TypeVar

from ripstop.rpc.calls.invoker import CallOptions, Invoker
from ripstop.rpc.calls.retry import RetryPolicy
from ripstop.rpc.client.background import background
from ripstop.rpc.client.connection import Call
from ripstop.rpc.serialization.engine import MethodSpec, Stub

P = ParamSpec("P")
R = TypeVar("R")


class RemoteMethod(Generic[P, R]):
    __slots__ = ("_has_defaults", "_invoker", "_method", "_options", "_stub")

    def __init__(
        self, invoker: Invoker, method: MethodSpec, stub: Stub, options: CallOptions
    ) -> None:
        self._invoker = invoker
        self._method = method
        self._has_defaults = bool(method.declaration.__defaults__)
        self._stub = stub
        self._options = options

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Calls, and blocks until the reply comes."""
        call = self._prepare(args, kwargs)
        result: R = self._invoker.invoke(call, self._stub, self._options.retry)
        return result

    async def aio(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Calls from asyncio. Cancelling stops the wait, though the server may run the call."""
        call = self._prepare(args, kwargs)
        result: R = await self._invoker.invoke_async(call, self._stub, self._options.retry)
        return result

    def future(self, *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        """Calls, and returns at once. Callbacks run on a shared thread, and must not block."""
        call = self._prepare(args, kwargs)
        attempts = self._invoker.invoke_async(call, self._stub, self._options.retry)
        return asyncio.run_coroutine_threadsafe(attempts, background.future_loop())

    def with_options(
        self,
        *,
        timeout: float | None = None,
        retry: RetryPolicy | None = None,
        caller_context: str | None = None,
    ) -> RemoteMethod[P, R]:
        """The same method with other options. Hadoop writes `caller_context` in its audit logs."""
        given: dict[str, Any] = {
            "timeout": timeout,
            "retry": retry,
            "caller_context": caller_context,
        }
        options = replace(self._options, **{k: v for k, v in given.items() if v is not None})
        return RemoteMethod(self._invoker, self._method, self._stub, options)

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        if kwargs or self._has_defaults:
            bound = inspect.signature(self._method.declaration).bind(None, *args, **kwargs)
            bound.apply_defaults()
            args = bound.args[1:]
        return self._invoker.prepare(self._method, self._stub.encode(args), self._options)

    def __repr__(self) -> str:
        return f"<remote method {self._method} at {self._invoker.address}>"
