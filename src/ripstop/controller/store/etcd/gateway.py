"""A client of etcd's JSON gateway, with hedged requests across the members."""

import asyncio
import itertools
import json
import ssl
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any

import aiohttp

from ripstop.controller.store import Unavailable

Json = dict[str, Any]

TIMEOUT = 2.1
_HEDGE_SECONDS = 0.3
_LARGE_REQUEST_FACTOR = 5
_OUT_OF_RANGE = 11


class EtcdCompacted(Exception):
    """etcd has compacted the etcd revision that was asked for."""


def _base64(data: str | bytes) -> str:
    return b64encode(data.encode() if isinstance(data, str) else data).decode()


def prefix_end(prefix: str) -> str:
    """The `range_end` that selects every key with this prefix."""
    return prefix[:-1] + chr(ord(prefix[-1]) + 1)


def _span(key: str, end: str) -> Json:
    return {"key": _base64(key), "range_end": _base64(end)}


def get(key: str, end: str = "", *, limit: int = 0, at: int = 0) -> Json:
    return {"request_range": {**_span(key, end), "limit": limit, "revision": at}}


def put(key: str, value: bytes, *, lease: int = 0) -> Json:
    return {"request_put": {"key": _base64(key), "value": _base64(value), "lease": str(lease)}}


def delete(key: str, end: str = "") -> Json:
    return {"request_delete_range": _span(key, end)}


def value_is(key: str, value: bytes | None) -> Json:
    """A condition. None: the key is absent."""
    if value is None:
        return {"key": _base64(key), "target": "VERSION", "result": "EQUAL", "version": 0}
    return {"key": _base64(key), "target": "VALUE", "result": "EQUAL", "value": _base64(value)}


def exists(key: str) -> Json:
    return {"key": _base64(key), "target": "VERSION", "result": "GREATER", "version": 0}


@dataclass(frozen=True, slots=True)
class TxnResponse:
    succeeded: bool
    etcd_revision: int
    found: dict[str, bytes]
    """The keys and values from all of its reads."""


class Gateway:
    """A request may reach several members, so each must be harmless when it is repeated.

    A silent member may be dead, cut off or only slow. So the next is asked too, and the first
    answer counts.
    """

    def __init__(self, urls: Sequence[str], tls: ssl.SSLContext | None, patience: float) -> None:
        self._urls = list(urls)
        self._tls = tls
        self._waits = round(patience / _HEDGE_SECONDS)
        self._session: aiohttp.ClientSession | None = None
        self.preferred = urls[0]

    async def transact(
        self,
        then: Sequence[Json],
        when: Sequence[Json] = (),
        otherwise: Sequence[Json] = (),
        *,
        large: bool = False,
    ) -> TxnResponse:
        """Atomic and linearizable."""
        request = {"compare": when, "success": then, "failure": otherwise}
        reply = await self.call("kv/txn", request, large=large)
        found = {
            b64decode(item["key"]).decode(errors="replace"): b64decode(item.get("value", ""))
            for response in reply.get("responses", ())
            for item in response.get("response_range", {}).get("kvs", ())
        }
        return TxnResponse(reply.get("succeeded", False), int(reply["header"]["revision"]), found)

    async def call(self, path: str, request: Json, *, large: bool = False) -> Json:
        body = json.dumps(request).encode()
        seconds = _HEDGE_SECONDS * (_LARGE_REQUEST_FACTOR if large else 1)
        first = self._urls.index(self.preferred)
        order = self._urls[first:] + self._urls[:first]
        asked: dict[asyncio.Task[Json], str] = {}
        failures: dict[str, str] = {}
        members, waits, refusals = itertools.cycle(order), 0, 0
        try:
            # Waits are counted, not seconds: while this process is busy, etcd is not to blame.
            while waits < self._waits:
                url = next(members)
                asked[asyncio.create_task(self._post(url, path, body))] = url
                done, _ = await asyncio.wait(asked, timeout=seconds, return_when="FIRST_COMPLETED")
                for task in done:
                    url = asked.pop(task)
                    try:
                        reply = task.result()
                    except Unavailable as error:
                        failures[url] = str(error)
                    else:
                        self.preferred = url
                        return reply
                refusals += len(done)
                if refusals >= len(order):  # as while they elect a leader
                    await asyncio.sleep(_HEDGE_SECONDS)
                if refusals >= len(order) or not done:
                    waits, refusals = waits + 1, 0
        finally:
            for task in asked:
                task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
                task.cancel()
        raise Unavailable("; ".join(f"{url}: {failures.get(url, 'no answer')}" for url in order))

    async def watch(self, key: str) -> AsyncIterator[None]:
        """Yields when the watch begins, and after each change. It ends if it is lost."""
        request = {"create_request": {"key": _base64(key)}}
        try:
            async with self._http().post(f"{self.preferred}/v3/watch", json=request) as response:
                async for _ in response.content.iter_any():
                    yield
        except (aiohttp.ClientError, OSError):
            return

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _http(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=self._tls or True, limit=0),
                timeout=aiohttp.ClientTimeout(),
                # A member that is cut off from its peers then says so, instead of waiting.
                headers={"Grpc-Metadata-hasleader": "true"},
            )
        return self._session

    async def _post(self, url: str, path: str, body: bytes) -> Json:
        try:
            request = self._http().post(f"{url}/v3/{path}", data=body, allow_redirects=False)
            async with request as response:
                text = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise Unavailable(_explain(url, error)) from error
        try:
            reply = json.loads(text)
        except ValueError:
            reply = None
        if not isinstance(reply, dict):
            raise Unavailable(f"not etcd's answer: {response.status} {text[:200]!r}")
        if "header" in reply:
            return reply
        if reply.get("code") == _OUT_OF_RANGE:
            raise EtcdCompacted
        raise Unavailable(str(reply.get("message", reply))[:200])


def _explain(url: str, error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"{error.certificate_error}; check --etcd-ca"
    if isinstance(error, aiohttp.ClientConnectorError) and not isinstance(error, ssl.SSLError):
        return f"cannot connect ({error.os_error.strerror or type(error.os_error).__name__})"
    cure = "--etcd-certificate and --etcd-key" if url.startswith("https:") else "for https://"
    return f"{error}; if it lasts, check {cure}"
