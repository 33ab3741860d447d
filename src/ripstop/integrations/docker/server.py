"""Docker's plugin protocol: a POST with JSON for each call, on a Unix socket."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus

from ripstop.agent.attach.attacher import AttachError
from ripstop.agent.local.server import accept_calls
from ripstop.integrations.docker.api import DockerError
from ripstop.integrations.docker.storage import Json
from ripstop.plumbing.sockets import peer_credentials

log = logging.getLogger(__name__)

Method = Callable[[Json], Awaitable[Json]]

TEMPORARY = "(this may be temporary)"
"""Ends such a refusal, which Docker keeps as the container's error."""


async def serve(listener: socket.socket, methods: Mapping[str, Method]) -> None:
    await accept_calls(listener, lambda connection: _answer(connection, methods))


async def _answer(connection: socket.socket, methods: Mapping[str, Method]) -> None:
    # A host without Docker never loads the HTTP server.
    from ripstop.integrations.docker.calls import Call  # noqa: PLC0415

    with connection, contextlib.suppress(OSError):
        if not peer_credentials(connection).is_root_or_us:
            return
        call = await asyncio.to_thread(Call, connection)
        if call.arguments is not None:
            status, reply = await _perform(call.path.removeprefix("/"), call.arguments, methods)
            await asyncio.to_thread(call.answer, status, reply)


async def _perform(
    name: str, request: Json, methods: Mapping[str, Method]
) -> tuple[HTTPStatus, Json]:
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
