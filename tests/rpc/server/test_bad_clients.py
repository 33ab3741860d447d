"""Whatever one client does, it costs bounded memory, and others are served meanwhile."""

import contextlib
import re
import resource
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from ripstop import rpc
from ripstop.rpc.transport.frames import pack_length
from tests.support.peers import ROOT, missing
from tests.support.rpc_demo import (
    Clock,
    Demo,
    RawClient,
    builder,
    connect,
    read_to_end,
    text,
    until,
)


def assert_serves(address):
    with rpc.Client() as client:
        assert rpc.get_proxy(Demo, address, client=client).echo(text()) == text()


@pytest.mark.parametrize(
    ("sent", "code"),
    [
        (pack_length(5) + b"\xff" * 5, 13),
        (pack_length(0), 13),
        (pack_length(3) + b"\2\x08\2", 13),
        (pack_length(-5), None),
        (pack_length(2**31 - 1), None),
    ],
)
def test_a_garbage_frame_closes_only_its_connection(demo, demo_server, sent, code):
    demo.echo(text())
    with RawClient(demo_server.address) as client:
        client.socket.sendall(sent)
        replies = client.session.receive(read_to_end(client.socket))
    assert [(error.code, error.fatal) for _, error in replies] == ([(code, True)] if code else [])
    assert demo.echo_inline(text()) == text()
    counters = demo_server.metrics().counters
    assert (counters.accepted_connections, counters.dropped_connections) == (2, 1)


def test_a_truncated_frame_runs_nothing(demo_server, service):
    with RawClient(demo_server.address) as client:
        client.socket.sendall(client.frame("block", "never")[:-1])
        client.socket.shutdown(socket.SHUT_WR)
        assert read_to_end(client.socket) == b""
    assert service.seen == []


def test_a_trickle_is_served_and_stalls_nobody(demo, demo_server):
    with RawClient(demo_server.address) as client:
        for byte in client.frame("echo", "slow", 5):
            client.socket.sendall(bytes([byte]))
            demo.echo_inline(text())
        assert client.replies(1) == [(5, b"\6\n\4slow")]


def test_a_stranger_gets_little_room_and_little_time(start):
    clock = Clock()
    server = start(builder().clock(clock).limits(sweep_interval=0.005))
    with connect(server.address) as greedy:
        with contextlib.suppress(OSError):
            greedy.sendall(b"hrpc\x09\0\0" + pack_length(10**8) + bytes(300_000))
        assert read_to_end(greedy) == b""
    with connect(server.address) as slow, RawClient(server.address) as known:
        slow.sendall(b"hr")
        known.send("echo", "")
        known.replies(1)
        clock.now += 61
        assert read_to_end(slow) == b""
        known.send("echo", "")
        assert known.replies(1)


def test_unfinished_frames_share_one_budget(start):
    server = start(builder().limits(max_request_size=100_000, max_unfinished_size=250_000))
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(RawClient(server.address)) for _ in range(5)]
        for client in clients:
            client.socket.sendall(pack_length(100_000) + bytes(99_000))
        until(lambda: server.metrics().counters.dropped_connections == 3)
        assert_serves(server.address)


def test_a_client_that_does_not_read_is_held_back_and_then_served(start, service):
    server = start(builder(service).limits(max_unsent_size=1_000_000))
    with RawClient(server.address) as client:
        client.socket.sendall(b"".join(client.frame("inflate", "500000", i) for i in range(100)))
        until(lambda: server.metrics().unsent_bytes > 1_000_000)
        assert_serves(server.address)
        assert server.metrics().unsent_bytes < 1_600_000
        assert len(service.seen) < 50
        assert sorted(call_id for call_id, _ in client.replies(100)) == list(range(100))


def test_responses_unread_for_fifteen_minutes_are_purged(start):
    clock = Clock()
    server = start(builder().clock(clock).limits(sweep_interval=0.005))
    with RawClient(server.address) as client:
        client.send("inflate", "30000000")
        until(lambda: server.metrics().unsent_bytes)
        began = clock.now

        def purged():
            clock.now += 20
            return server.metrics().open_connections == 0

        until(purged)
        assert clock.now - began >= 15 * 60
        assert len(read_to_end(client.socket)) < 30_000_000
    assert server.metrics().counters.dropped_connections == 1


def test_idle_connections_are_closed_only_above_the_threshold(start, service):
    clock = Clock()
    server = start(builder(service).clock(clock).limits(idle_threshold=3, sweep_interval=0.005))
    with contextlib.ExitStack() as stack:
        waiting, *idle = (stack.enter_context(RawClient(server.address)) for _ in range(6))
        waiting.send("poll", "")
        for client in idle:
            client.send("echo", "")
            client.replies(1)

        def trimmed():
            clock.now += 5
            return server.metrics().open_connections == 3

        until(trimmed)
        clock.now += 1000
        assert service.cancelled == []
        assert server.metrics().open_connections == 3


SERVER = """
import resource, sys
from tests.support.rpc_demo import builder
resource.setrlimit(resource.RLIMIT_NOFILE, (int(sys.argv[1]),) * 2)
with builder().build() as server:
    print(server.address, flush=True)
    sys.stdin.read()
"""


@contextlib.contextmanager
def server_process(descriptors):
    command = [sys.executable, "-c", SERVER, str(descriptors)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as process:
        yield process, rpc.Address.parse(process.stdout.readline())


@pytest.fixture
def many_descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 6000), max(hard, 6000)))
    except ValueError:
        missing("a limit of 6,000 open files")
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_five_thousand_idle_connections_cost_little(many_descriptors):
    def resident_kib():
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s*(\d+)", status)[1])

    with server_process(6000) as (process, address), contextlib.ExitStack() as stack:
        assert_serves(address)
        before = resident_kib()
        for _ in range(5000):
            # Each promises a large frame, for which nothing must be set aside.
            stack.enter_context(RawClient(address)).socket.sendall(pack_length(100_000_000))
        assert_serves(address)
        assert (resident_kib() - before) / 5000 < 20


def test_out_of_descriptors_idle_connections_make_way():
    with server_process(100) as (_, address), contextlib.ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(connect(address))
        assert_serves(address)
