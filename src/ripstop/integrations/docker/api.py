"""Calls Docker's Engine API. Never from the driver, for which Docker waits with a lock held."""

import http.client
import json
import socket
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ripstop.agent.local.call import ShortPath

DEFAULT_SOCKET = Path("/var/run/docker.sock")
_TIMEOUT_SECONDS = 120


class DockerError(Exception):
    pass


def is_running(path: Path) -> bool:
    """Asked first, since a call would have systemd start a Docker that somebody has stopped."""
    with suppress(OSError, ValueError):
        if Path(f"/proc/{int(path.with_name('docker.pid').read_text())}").exists():
            return True
    # Its pid file may be elsewhere.
    return path.exists() and any(map(_is_dockerd, Path("/proc").glob("[0-9]*")))


def _is_dockerd(process: Path) -> bool:
    """A rootless one is in another network namespace."""
    try:
        is_named = (process / "comm").read_bytes() == b"dockerd\n"
        return is_named and (process / "ns/net").samefile("/proc/thread-self/ns/net")
    except OSError:
        return False


def call(path: Path, method: str, resource: str, body: object = None) -> Any:
    """Raises DockerError."""
    content = None if body is None else json.dumps(body)
    try:
        with closing(http.client.HTTPConnection("docker")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(_TIMEOUT_SECONDS)
            with ShortPath(str(path)) as address:
                connection.sock.connect(address)
            connection.request(method, resource, content, {"Content-Type": "application/json"})
            response = connection.getresponse()
            reply = json.loads(response.read() or "{}")
    except PermissionError:
        raise DockerError(f"cannot use {path}; run this as root") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        reason = getattr(error, "strerror", None) or error
        raise DockerError(f"no Docker answers at {path} ({reason}); start it") from error
    if response.status >= http.HTTPStatus.BAD_REQUEST:
        raise DockerError(f"Docker says: {reply.get('message')}")
    return reply
