"""The HTTP routes."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from http import HTTPStatus
from importlib.resources import files
from pathlib import PurePath

from aiohttp import web
from aiohttp.typedefs import Handler

from ripstop.manifests import ManifestError
from ripstop.rpc import RpcError
from ripstop.web.cache import PageCache
from ripstop.web.details import edge_details
from ripstop.web.explanation import Wording, explanation, exposure
from ripstop.web.export import as_html
from ripstop.web.graph import Graph
from ripstop.web.guard import HEADERS, Guard
from ripstop.web.layout import Layout, ViewOptions
from ripstop.web.search import suggestions

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="Ripstop", charset="UTF-8"'}
_MAX_VALUE = 2000


@asynccontextmanager
async def serving(
    cache: PageCache, wording: Wording, guard: Guard, host: str, port: int
) -> AsyncIterator[int]:
    """Gives the real port. Raises OSError."""
    if not guard.may_listen_on(host):
        raise PermissionError("only loopback is served without a password and a certificate")
    # One thread: more would only share the interpreter. A request given up leaves the queue.
    with ThreadPoolExecutor(1, thread_name_prefix="questions") as thread:
        application = _application(_Api(cache, wording, thread), guard)
        runner = web.AppRunner(
            application, access_log=None, handler_cancellation=True, shutdown_timeout=0.5
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, host, port, ssl_context=guard.tls).start()
            yield runner.addresses[0][1]
        finally:
            await runner.cleanup()


def _application(api: "_Api", guard: Guard) -> web.Application:
    @web.middleware
    async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
        client, server = (request.get_extra_info(end) for end in ("peername", "sockname"))
        if not (client and server):
            raise web.HTTPForbidden  # It has hung up.
        refusal = await asyncio.to_thread(guard.user_refusal, client[:2], server[:2])
        if refusal := refusal or guard.refusal(request.method, request.path, request.headers):
            status, text = refusal
            headers = _CHALLENGE if status == HTTPStatus.UNAUTHORIZED else None
            return web.Response(status=status, text=text, headers=headers)
        return await handler(request)

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(HEADERS)

    application = web.Application(middlewares=[admit])
    application.on_response_prepare.append(add_headers)
    for name in ("status", "map", "edge", "ends", "explain", "exposed"):
        application.router.add_get(f"/api/{name}", getattr(api, name))
    application.router.add_get("/change.html", api.change)
    for file in (files("ripstop.web") / "static").iterdir():
        if kind := _TYPES.get(PurePath(file.name).suffix):
            path = "/" + file.name.removesuffix("index.html")
            application.router.add_get(path, _constant(file.read_bytes(), kind))
    return application


def _constant(body: bytes, kind: str) -> Handler:
    async def handle(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=kind, charset="utf-8")

    return handle


class _Api:
    def __init__(self, cache: PageCache, wording: Wording, thread: ThreadPoolExecutor) -> None:
        self._cache, self._wording, self._thread = cache, wording, thread

    async def status(self, _: web.Request) -> web.Response:
        return web.json_response(self._cache.status())

    async def map(self, request: web.Request) -> web.Response:
        return await self._answer(request, lambda graph: self._layout(graph, request).as_json())

    async def edge(self, request: web.Request) -> web.Response:
        ends = request.query.get("from", ""), request.query.get("to", "")
        return await self._answer(
            request, lambda graph: edge_details(self._layout(graph, request), *ends)
        )

    async def ends(self, request: web.Request) -> web.Response:
        text = request.query.get("text", "").strip()
        return await self._answer(request, lambda graph: suggestions(graph, text))

    async def change(self, request: web.Request) -> web.Response:
        page = await self._work(
            request, lambda graph: as_html(graph, self._cache.title, self._wording)
        )
        return web.Response(text=page, content_type="text/html")

    async def explain(self, request: web.Request) -> web.Response:
        return await self._answer(
            request, lambda graph: explanation(graph.clusters, request.query, self._wording)
        )

    async def exposed(self, request: web.Request) -> web.Response:
        try:
            cluster = await asyncio.to_thread(self._cache.fetch_cluster)
        except (RpcError, ManifestError) as error:
            raise web.HTTPBadGateway(text=f"cannot ask what is exposed: {error}") from None
        host = request.query.get("host", "")
        return await self._answer(request, lambda _: exposure(cluster, host, self._wording))

    def _layout(self, graph: Graph, request: web.Request) -> Layout:
        opened, closed, hidden = (
            frozenset(request.query.getall(name, ())) for name in ("open", "close", "hide")
        )
        focus, more = request.query.get("focus", "").strip(), request.query.getall("more", ())
        options = ViewOptions(focus, opened, closed, hidden, tuple(more))
        return Layout(graph, self._cache.recent, options)

    async def _answer(self, request: web.Request, work: Callable[[Graph], object]) -> web.Response:
        return web.json_response(text=await self._work(request, lambda g: json.dumps(work(g))))

    async def _work(self, request: web.Request, work: Callable[[Graph], str]) -> str:
        if any(len(value) > _MAX_VALUE for value in request.query.values()):
            raise web.HTTPBadRequest(text=f"a value is longer than {_MAX_VALUE} characters")
        if not (graph := self._cache.graph):
            raise web.HTTPServiceUnavailable(text="the map is not ready yet")
        try:
            return await asyncio.wrap_future(self._thread.submit(work, graph))
        except ValueError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
