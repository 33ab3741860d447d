import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ripstop.cli.options.daemon import http_address
from ripstop.daemons.monitor import routes
from ripstop.daemons.monitor.server import MAX_CONNECTIONS, serving
from tests.support.http import fetch


@pytest.fixture
async def port():
    with serving(routes.Routes([]), "127.0.0.1", 0) as port:
        yield port


async def test_a_starting_daemon_is_alive_but_not_ready(port):
    paths = "/healthz", "/readyz", "/metrics", "/other"
    answers = [await asyncio.to_thread(fetch, port, path) for path in paths]
    assert [answer.status for answer in answers] == [200, 503, 200, 404]
    assert "ripstop_build_info" in answers[2].text
    assert fetch(port, "/metrics", "POST").status == 405


async def test_a_stuck_loop_is_unhealthy(port, monkeypatch):
    monkeypatch.setattr(routes, "STUCK_SECONDS", 0.05)
    with ThreadPoolExecutor() as threads:
        for path in ("/healthz", "/metrics"):
            assert threads.submit(fetch, port, path).result().status == 503


async def test_idle_connections_make_room_for_a_probe(port):
    with ExitStack() as stack:
        idle = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port), 60))
            for _ in range(MAX_CONNECTIONS)
        ]
        assert (await asyncio.to_thread(fetch, port, "/healthz")).status == 200
        assert idle[0].recv(1) == b""


def test_a_port_alone_is_on_loopback():
    texts = "9643", "localhost:9643", "[::]:1"
    assert [str(http_address(each)) for each in texts] == ["127.0.0.1:9643"] * 2 + ["[::]:1"]


@pytest.mark.parametrize("text", ["", "65536", "example.org:80", "unix:/a", ":80", "::1"])
def test_what_is_no_address_is_refused(text):
    with pytest.raises(ValueError, match="write PORT"):
        http_address(text)


@given(st.text("0127.:[]f ²") | st.ip_addresses().map(lambda ip: f"[{ip}]:80"))
def test_an_address_is_refused_or_reads_back(text):
    try:
        address = http_address(text)
    except ValueError:
        return
    assert http_address(str(address)) == address
