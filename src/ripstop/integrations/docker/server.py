"""Docker's plugin protocol: a POST with JSON for each call, on a Unix socket."""

import asyncio
import contextlib
import http.client
import io
import json
import logging
import socket
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus

from ripstop.agent.attach.attacher import AttachError
from ripstop.agent.local.call import MAX_REQUEST
from ripstop.agent.local.server import TRANSFER_SECONDS, accept_calls
from ripstop.integrations.docker.api import DockerError
from ripstop.integrations.docker.storage import Json
from ripstop.plumbing.sockets import peer_credentials

log = logging.getLogger(__name__)

Method = Callable[[Json], Awaitable[Json]]

TEMPORARY = "(this may be temporary)"
"""Ends such a refusal, which Docker keeps as the container's error."""

# Docker lists a range of published ports one by one, twice.
_MAX_BODY = 16 * MAX_REQUEST


async def serve(listener: socket.socket, methods: Mapping[str, Method]) -> None:
    await accept_calls(listener, lambda connection: _answer(connection, methods))


async def _answer(connection: socket.socket, methods: Mapping[str, Method]) -> None:
    with connection, contextlib.suppress(OSError):
        if not peer_credentials(connection).is_root_or_us:
            return
        reader, writer = await asyncio.open_unix_connection(sock=connection)
        with contextlib.closing(writer):
            status, reply = await _perform(reader, methods)
            body = json.dumps(reply).encode()
            head = f"HTTP/1.1 {status} {status.phrase}\r\nContent-Length: {len(body)}\r\n"
            writer.write(f"{head}Connection: close\r\n\r\n".encode() + body)
        async with asyncio.timeout(TRANSFER_SECONDS):
            await writer.wait_closed()


async def _perform(
    reader: asyncio.StreamReader, methods: Mapping[str, Method]
) -> tuple[HTTPStatus, Json]:
    try:
        async with asyncio.timeout(TRANSFER_SECONDS):
            name, request = await _read(reader)
    except (
        ValueError,
        EOFError,
        RecursionError,
        asyncio.LimitOverrunError,
        http.client.HTTPException,
    ) as error:
        return HTTPStatus.BAD_REQUEST, {"Err": f"ripstop: that is no plugin call: {error}"}
    if name not in methods:
        return HTTPStatus.NOT_FOUND, {"Err": f"ripstop: there is no method {name}"}
    try:
        return HTTPStatus.OK, await methods[name](request)
    except AttachError as error:
        message = f"{error} {TEMPORARY}" if error.temporary else str(error)
    except DockerError as error:
        message = str(error)
    except Exception:
        log.exception("Docker's call %s failed", name)
        message = "the agent failed; its log says why"
    return HTTPStatus.OK, {"Err": f"ripstop: {message}"}


async def _read(reader: asyncio.StreamReader) -> tuple[str, Json]:
    line, _, rest = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")
    _, path, _ = line.decode().split()
    length = int(http.client.parse_headers(io.BytesIO(rest)).get("Content-Length", 0))
    if length > _MAX_BODY:
        raise ValueError(f"it is larger than {_MAX_BODY} bytes")
    request = json.loads(await reader.readexactly(length) or "null") or {}
    if not isinstance(request, dict):
        raise ValueError("its body is not a JSON object")
    return path.removeprefix("/"), request
