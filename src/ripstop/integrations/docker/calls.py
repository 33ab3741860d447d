"""One call of Docker's, as the standard library's HTTP server reads and answers it."""

import json
import socket
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from ripstop.agent.local.call import MAX_REQUEST
from ripstop.agent.local.server import TRANSFER_SECONDS
from ripstop.integrations.docker.storage import Json

# Docker lists a range of published ports one by one, twice.
_MAX_BODY = 16 * MAX_REQUEST


class Call(BaseHTTPRequestHandler):
    """Making it reads the request, and blocks, as `answer` does. No thread waits in between."""

    timeout = TRANSFER_SECONDS
    arguments: Json | None = None
    """None if the request was no call, and has been refused."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection, ("", 0), None)  # type: ignore[arg-type]

    def do_POST(self) -> None:
        try:
            self.arguments = self._read_arguments()
        except (ValueError, RecursionError) as error:
            self.answer(
                HTTPStatus.BAD_REQUEST, {"Err": f"ripstop: that is no plugin call: {error}"}
            )

    def answer(self, status: HTTPStatus, reply: Json) -> None:
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def finish(self) -> None:
        """The answer is still to be written."""
        self.rfile.close()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _read_arguments(self) -> Json:
        length = int(self.headers.get("Content-Length", 0))
        if not 0 <= length <= _MAX_BODY:
            raise ValueError(f"its length is not between 0 and {_MAX_BODY} bytes")
        if len(body := self.rfile.read(length)) < length:
            raise ValueError("it did not arrive whole")
        arguments = json.loads(body or "null") or {}
        if not isinstance(arguments, dict):
            raise ValueError("its body is not a JSON object")
        return arguments
