"""Answers /metrics, /healthz and /readyz. The daemon's state is only ever read on its own loop."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from http import HTTPStatus
from typing import Any, Protocol, TypeVar
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, Info, ProcessCollector, make_wsgi_app
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from ripstop import __version__

T = TypeVar("T")

STUCK_SECONDS = 5.0
_REFRESH_SECONDS = 1.0
_STUCK = "the event loop does not answer"


class Part(Protocol):
    def why_not_ready(self) -> str: ...

    async def refresh(self) -> None:
        """Before each scrape. If it takes long, the scrape goes on without it."""

    def collect(self) -> Iterable[Metric]: ...


class Routes(Collector):
    """A WSGI application. Make it on the daemon's loop, and call it from other threads."""

    def __init__(self, parts: list[Part], conditions: Iterable[Callable[[], str]] = ()) -> None:
        """The caller keeps both. There are no parts while the daemon starts and stops."""
        self._parts = parts
        self._conditions = conditions
        self._loop = asyncio.get_running_loop()
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        Info("ripstop_build", "The release.", registry=registry).info({"version": __version__})
        self._metrics: Callable[..., Iterable[bytes]] = make_wsgi_app(registry)

    def __call__(self, request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        path = request["PATH_INFO"]
        if request["REQUEST_METHOD"] != "GET":
            return _text(start, HTTPStatus.METHOD_NOT_ALLOWED, "only GET is served")
        if path not in ("/metrics", "/healthz", "/readyz"):
            return _text(start, HTTPStatus.NOT_FOUND, "try /metrics, /healthz or /readyz")
        try:
            if path == "/metrics":
                return self._metrics(request, start)
            reason = self._on_loop(self._why_not_ready())
        except (TimeoutError, CancelledError):
            return _text(start, HTTPStatus.SERVICE_UNAVAILABLE, _STUCK)
        if reason and path == "/readyz":
            return _text(start, HTTPStatus.SERVICE_UNAVAILABLE, reason)
        return _text(start, HTTPStatus.OK, "ok")

    def collect(self) -> list[Metric]:
        return self._on_loop(self._collect())

    async def _collect(self) -> list[Metric]:
        with suppress(TimeoutError):
            async with asyncio.timeout(_REFRESH_SECONDS):
                for part in self._parts:
                    await part.refresh()
        return [metric for part in self._parts for metric in part.collect()]

    async def _why_not_ready(self) -> str:
        reasons = [part.why_not_ready() for part in self._parts] or ["it is starting or stopping"]
        reasons += (why_not_ready() for why_not_ready in self._conditions)
        return "; ".join(dict.fromkeys(filter(None, reasons)))

    def _on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(STUCK_SECONDS)


def _text(start: StartResponse, status: HTTPStatus, text: str) -> list[bytes]:
    start(f"{status.value} {status.phrase}", [("Content-Type", "text/plain; charset=utf-8")])
    return [f"{text}\n".encode()]
