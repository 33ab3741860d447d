"""The logs that a NodeManager still has, from its web service."""

from __future__ import annotations

import base64
import re
from http import HTTPStatus
from http.client import HTTPException
from typing import TYPE_CHECKING
from urllib.error import HTTPError
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import Request, urlopen

from ripstop.hadoop.conf.configuration import Configuration
from ripstop.hadoop.errors import LogsUnavailableError
from ripstop.hadoop.yarn.records import ContainerId

if TYPE_CHECKING:
    from ripstop.rpc.security import KerberosLogin

_TIMEOUT = 30
# The lines that the service puts around a file.
_HEADER = re.compile(rb"Container: .*?\nLogLength:(\d+)\nLog ?Contents:\n", re.DOTALL)


def read_from_node(
    conf: Configuration,
    login: KerberosLogin | None,
    http_address: str,
    container: ContainerId,
    name: str,
) -> bytes | None:
    """None if that node has no such file."""
    from ripstop.hadoop.conf.credentials import simple_user

    scheme = "https" if conf.get("yarn.http.policy").upper() == "HTTPS_ONLY" else "http"
    query = urlencode({"user.name": simple_user().name})
    path = f"ws/v1/node/containerlogs/{container}/{quote(name, safe='')}"
    request = Request(f"{scheme}://{http_address}/{path}?{query}")
    try:
        body = _get(request, login)
    except (OSError, HTTPException) as error:
        if isinstance(error, HTTPError) and error.code == HTTPStatus.NOT_FOUND:
            return None
        raise LogsUnavailableError(f"{name} of {container} on {http_address}: {error}") from None
    if header := _HEADER.match(body):
        return body[header.end() :][: int(header[1])]
    if body.startswith(b"End of LogType:"):  # an empty file gets no header
        return b""
    raise LogsUnavailableError(f"{http_address} answered with something else than a log")


def _get(request: Request, login: KerberosLogin | None) -> bytes:
    try:
        with urlopen(request, timeout=_TIMEOUT) as response:
            return bytes(response.read())
    except HTTPError as error:
        error.close()
        challenged = "Negotiate" in error.headers.get("WWW-Authenticate", "")
        if not challenged or request.has_header("Authorization"):
            raise
    from ripstop.rpc.security import KerberosLogin

    identity = (login or KerberosLogin()).identity()
    token = identity.http_token(urlsplit(request.full_url).hostname or "")
    request.add_unredirected_header(
        "Authorization", f"Negotiate {base64.b64encode(token).decode()}"
    )
    return _get(request, login)
