"""A child that a server's process forks holds on to nothing of the server."""

import os
import signal
import socket

import pytest

from ripstop import rpc
from tests.support.rpc_demo import TIMEOUT, Demo, builder, text

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


class Service:
    def echo(self, request):
        return request


def test_a_child_neither_keeps_the_server_open_nor_stops_it():
    parent_end, child_end = socket.socketpair()
    parent_end.settimeout(TIMEOUT)
    with parent_end, child_end, builder(Service()).build() as server:
        address = server.address.host, server.address.port
        with (
            socket.create_connection(address, TIMEOUT) as idle,
            rpc.get_proxy(Demo, server.address, timeout=TIMEOUT) as proxy,
        ):
            proxy.echo(text())
            if not (child := os.fork()):
                try:
                    server.stop()
                    child_end.send(b"!")
                    signal.pause()
                finally:
                    os._exit(0)
            try:
                assert parent_end.recv(1) == b"!"
                assert proxy.echo(text("a")) == text("a")
                server.stop()
                assert idle.recv(1) == b""
                with pytest.raises(ConnectionRefusedError):
                    socket.create_connection(address, TIMEOUT)
            finally:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
