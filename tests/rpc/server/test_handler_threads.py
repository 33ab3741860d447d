"""Handler threads that read their own calls, and hold responses for a shared write."""

import asyncio
import contextvars
import gc
import os
import random
import socket
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pytest

from ripstop import rpc
from ripstop.rpc.server.poller import Poller
from ripstop.rpc.transport.frames import pack_length
from tests.support.rpc_demo import (
    TIMEOUT,
    Demo,
    DemoService,
    RawClient,
    builder,
    read_to_end,
    text,
    until,
    until_async,
)

# Set RIPSTOP_RPC_SEEDS=500 for a long run.
SEEDS = range(int(os.environ.get("RIPSTOP_RPC_SEEDS", "6")))
variable = contextvars.ContextVar("variable", default="unset")


def is_lent(server):
    return any(connection._lent for connection in server._connections())


def get_lent(server, client):
    def answered_and_lent():
        client.send("echo", "")
        client.replies(1)
        return is_lent(server)

    until(answered_and_lent)


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_a_blocked_handler_stalls_nobody_on_its_connection(start, service, threads):
    server = start(builder(service).handlers(threads))
    with RawClient(server.address) as client:
        get_lent(server, client)
        for index in range(threads):
            client.send("echo", "", 100)
            assert client.replies(1) == [(100, b"\0")]
            client.send("block", "", index)
            until(lambda index=index: len(service.seen) == index + 1)
        client.send("echo", "", 101)
        until(lambda: server.metrics().queued_calls == 1)
        client.send("echo_inline", "", 102)
        assert client.replies(1) == [(102, b"\0")]
        service.gate.set()
        assert sorted(dict(client.replies(threads + 1))) == [*range(threads), 101]


@pytest.mark.parametrize("lent", [False, True])
@pytest.mark.parametrize("threads", [1, 3])
def test_calls_that_came_with_a_blocking_one_do_not_wait_for_it(start, service, threads, lent):
    server = start(builder(service).handlers(threads))
    with RawClient(server.address) as client:
        if lent:
            get_lent(server, client)
        methods = ["echo", "echo", "block", "echo", "block", "echo"]
        client.socket.sendall(b"".join(client.frame(m, "", i) for i, m in enumerate(methods)))
        expected = [0, 1] if threads == 1 else [0, 1, 3, 5]
        assert sorted(dict(client.replies(len(expected)))) == expected


@pytest.mark.parametrize(
    "last", [b"", pack_length(5) + b"\xff" * 5, pack_length(9)], ids=["end", "garbage", "half"]
)
def test_a_lent_connection_that_ends_right_after_a_call_is_closed(demo_server, last):
    with RawClient(demo_server.address) as client:
        get_lent(demo_server, client)
        client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        client.socket.sendall(client.frame("echo", "") + last)
        client.socket.shutdown(socket.SHUT_WR)
        read_to_end(client.socket)
    until(lambda: demo_server.metrics().open_connections == 0)


def test_half_frames_on_a_lent_connection_count_against_the_budget(start):
    server = start(builder().limits(max_request_size=1000, max_unfinished_size=2000))
    clients = [RawClient(server.address) for _ in range(3)]
    for client in clients:
        get_lent(server, client)
        client.socket.sendall(pack_length(1000) + bytes(900))
        until(lambda: not is_lent(server))
    until(lambda: server.metrics().counters.dropped_connections == 1)
    for client in clients:
        client.socket.close()


def test_a_plain_handler_has_a_thread_with_no_loop_and_a_fresh_context(start, demo):
    threads = set()

    class Service:
        def echo(self, request):
            threads.add(threading.current_thread())
            inherited = variable.get()
            variable.set("leaked")
            asyncio.run(asyncio.sleep(0))
            return demo.echo(text(inherited))

    server = start(builder(Service()).handlers(1))
    with rpc.get_proxy(Demo, server.address) as proxy:
        assert {proxy.echo(text()).value for _ in range(30)} == {"unset"}
        until(lambda: is_lent(server))
    assert [thread.name for thread in threads] == ["ripstop-rpc-handler-0"]


async def test_the_applications_loop_keeps_its_handlers_and_its_context():
    class Service(DemoService):
        async def echo_async(self, request):
            assert asyncio.get_running_loop() is loop
            return text(variable.get())

    loop, service = asyncio.get_running_loop(), Service()
    variable.set("the application's")
    server = builder(service).handlers(2).build()
    async with server, rpc.get_proxy(Demo, server.address) as proxy:
        while not is_lent(server):
            await proxy.echo.aio(text())
        blocked = asyncio.gather(proxy.block.aio(text()), proxy.block.aio(text()))
        await until_async(lambda: len(service.seen) == 2)
        assert await proxy.echo_async.aio(text()) == text("the application's")
        service.gate.set()
        await blocked


def test_a_thread_outlives_whatever_its_handler_raises(start, caplog):
    class Service(DemoService):
        def block(self, request):
            raise KeyboardInterrupt

    with RawClient(start(builder(Service()).handlers(1)).address) as client:
        client.send("block", "", 0)
        client.send("echo", "", 1)
        assert client.replies(1) == [(1, b"\0")]
    assert "KeyboardInterrupt" in caplog.text


def test_a_response_that_cannot_be_protected_closes_its_connection(demo_server):
    def expired(data):
        if data:
            raise rpc.AuthenticationError("the context has expired")
        return data

    with RawClient(demo_server.address) as client:
        get_lent(demo_server, client)
        demo_server._connections()[0].responder._seal = expired
        client.send("echo", "")
        assert read_to_end(client.socket) == b""


def test_idle_threads_sleep_and_a_stopped_server_leaves_nothing():
    def wakeups():
        threads = [each for each in set(threading.enumerate()) - before if "-rpc-" in each.name]
        return [Path(f"/proc/self/task/{each.native_id}/schedstat").read_text() for each in threads]

    def slept_through():
        earlier = wakeups()
        time.sleep(0.2)
        return wakeups() == earlier

    def pollers():
        links = (each.resolve().name for each in Path("/proc/self/fd").iterdir())
        return sum("event" in link for link in links)

    before, pollers_before = set(threading.enumerate()), pollers()
    server = builder().limits(sweep_interval=TIMEOUT * 2).build()
    with server, RawClient(server.address) as client:
        get_lent(server, client)
        until(slept_through)
    assert set(threading.enumerate()) <= before
    assert pollers() <= pollers_before


class Unpredictable(DemoService):
    """Notes each call that it runs, and how many run at once."""

    def __init__(self):
        super().__init__()
        self.running, self.most, self.threads = set(), 0, set()

    def echo(self, request):
        name, _, _ = request.value.partition(" ")
        self.seen.append(name)
        self.threads.add(threading.get_ident())
        self.running.add(name)
        self.most = max(self.most, len(self.running))
        try:
            return self._act(name, request)
        finally:
            self.running.remove(name)

    def _act(self, name, request):
        if name.endswith("sleep"):
            time.sleep(0.001)
        elif name.endswith("fail"):
            raise rpc.AccessControlError(request.value)
        elif name.endswith("defer"):
            result = Future()
            threading.Timer(0.001, result.set_result, [request]).start()
            return result
        return request


@pytest.fixture
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def call_in_bursts(address, seed):
    """Waits for each burst's replies, so a lost wake-up hangs it. Returns the plain calls made."""
    rng, names = random.Random(seed), []
    with RawClient(address, user=f"user{seed}") as client:
        client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for burst in range(60):
            sent, frames = {}, b""
            for call_id in range(rng.choice([1, 1, 1, 2, 3, 40])):
                [kind] = rng.choices(
                    ["quick", "sleep", "fail", "defer", "large", "echo_inline", "echo_async"],
                    [80, 4, 4, 2, 1, 1, 1],
                )
                name = f"{seed}-{burst}-{call_id}-{kind}"
                sent[call_id] = f"{name} {'x' * 70_000 * (kind == 'large')}"
                method = kind if kind.startswith("echo") else "echo"
                names += [name] * (method == "echo")
                frames += client.frame(method, sent[call_id], call_id)
            cut = rng.randrange(len(frames)) if rng.random() < 0.1 else 0
            client.socket.sendall(frames[:cut])
            client.socket.sendall(frames[cut:])
            for call_id, outcome in client.replies(len(sent)):
                got = outcome if isinstance(outcome, bytes) else outcome.message.encode()
                assert got.endswith(sent.pop(call_id).encode())
        # It leaves with a call under way.
        client.send("echo", f"{seed}-last-sleep")
    return names


@pytest.mark.parametrize("seed", SEEDS)
def test_every_call_runs_once_and_is_answered(start, seed, frequent_switches, monkeypatch, caplog):
    gc.collect()  # A task that an earlier test left behind is logged when it is collected.
    caplog.clear()
    rng = random.Random(seed)
    monkeypatch.setattr(Poller, "AVAILABLE", seed % 6 != 5)
    service, threads = Unpredictable(), [1, 2, 3, 8][seed % 4]
    described = builder(service).handlers(threads).readers(rng.choice([1, 2]))
    described.call_queue(rng.choice([4, 1000, 1000]), fair=rng.random() < 0.5)
    server = start(described.limits(max_unsent_size=rng.choice([1000, 4_000_000])))
    clients = [seed * 10 + index for index in range(rng.choice([1, 2, 4]))]
    with ThreadPoolExecutor(len(clients)) as pool:
        made = pool.map(lambda each: call_in_bursts(server.address, each), clients)
        expected = sorted(name for names in made for name in names)
    until(lambda: server.metrics().open_connections == server.metrics().queued_calls == 0)
    assert sorted(name for name in service.seen if "last" not in name) == expected
    assert service.most <= len(service.threads) <= threads
    assert not caplog.records
