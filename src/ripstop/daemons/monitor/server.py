"""Serves the routes from threads, so that a stuck loop is reported and not merely silent."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from socketserver import TCPServer, ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import WSGIApplication

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 16


class _Handler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)


class _Server(ThreadingMixIn, WSGIServer):
    """The oldest connection makes room: idle clients neither pile up nor keep a probe out."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._open: list[socket.socket] = []
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        # HTTPServer would look its own name up, and an agent starts before the network.
        TCPServer.server_bind(self)
        self.server_name, self.server_port = self.socket.getsockname()[:2]
        self.setup_environ()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._open = [each for each in self._open if each.fileno() >= 0]
        if len(self._open) >= MAX_CONNECTIONS:
            with suppress(OSError):
                self._open.pop(0).shutdown(socket.SHUT_RDWR)
        self._open.append(request)
        super().process_request(request, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("lost a connection from %s", client_address[0], exc_info=True)


@contextmanager
def serving(application: WSGIApplication, host: str, port: int) -> Iterator[int]:
    """Gives the real port. Raises OSError."""
    with _Server(host, port) as server:
        server.set_app(application)
        threading.Thread(target=server.serve_forever, name="monitor", daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
