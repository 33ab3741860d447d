import asyncio
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.protobuf.empty_pb2 import Empty

from ripstop import rpc
from tests.support.rpc_demo import TIMEOUT, Demo, builder, text, until, until_async


@pytest.mark.parametrize("name", ["echo", "echo_inline", "echo_async"])
@pytest.mark.parametrize("value", ["", "héllo \0 😀", "x" * 6_000_000], ids=len)
def test_every_style_of_call_reaches_every_kind_of_handler(demo, invoke, name, value):
    assert invoke(getattr(demo, name), text(value)).value == value


def test_arguments_may_be_named(demo):
    assert demo.echo(request=text()) == text()


def test_a_wrong_argument_is_refused_before_it_is_sent(demo, demo_server):
    with pytest.raises(TypeError, match=r"test.Demo.echo takes one StringValue, not \(Empty\)"):
        demo.echo(Empty())
    assert demo_server.metrics().counters.accepted_connections == 0


def test_threads_share_one_connection_and_get_their_own_replies(demo, demo_server):
    def work(worker):
        for index in range(100):
            request = text(f"{worker}/{index}" * (20_000 if index == worker else 1))
            assert (demo.echo if index % 2 else demo.echo_async)(request) == request

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))
    assert demo_server.metrics().counters.accepted_connections == 1


async def test_thousands_of_calls_in_flight_share_one_connection(demo, demo_server):
    requests = [text(str(index)) for index in range(3000)]
    assert await asyncio.gather(*map(demo.echo.aio, requests)) == requests
    assert demo_server.metrics().counters.accepted_connections == 1


@pytest.mark.parametrize("order", ["abc", "cba", "bac"])
def test_blocking_replies_come_in_any_order(demo, service, order):
    with ThreadPoolExecutor(3) as pool:
        calls = {}
        for name in "abc":
            calls[name] = pool.submit(demo.defer, text(name))
            until(lambda name=name: name in service.deferred)
        for name in order:
            service.deferred[name].set_result(text(name.upper()))
            assert calls[name].result(TIMEOUT) == text(name.upper())


def test_a_reading_caller_that_times_out_hands_over(demo, service):
    with ThreadPoolExecutor(2) as pool:
        demo.echo(text())
        first = pool.submit(demo.defer.with_options(timeout=0.3), text("first"))
        until(lambda: service.deferred or first.done())
        second = pool.submit(demo.defer, text("second"))
        assert isinstance(first.exception(), rpc.DeadlineExceededError)
        until(lambda: "second" in service.deferred)
        service.deferred["second"].set_result(text())
        assert second.result(TIMEOUT) == text()


def test_proxies_share_by_user_and_the_last_one_closes(demo_server):
    first, second = (rpc.get_proxy(Demo, demo_server.address) for _ in range(2))
    with rpc.get_proxy(Demo, demo_server.address, credentials=rpc.SimpleUser("other")) as other:
        for proxy in first, second, other:
            proxy.echo(text())
    rpc.stop_proxy(first)
    assert second.echo(text()) == text()
    assert demo_server.metrics().counters.accepted_connections == 2
    rpc.stop_proxy(second)
    until(lambda: demo_server.metrics().open_connections == 0)
    with pytest.raises(rpc.RpcError, match="stopped"):
        first.echo(text())


def test_stopping_a_proxy_fails_its_waiting_calls(demo, service, invoke):
    threading.Thread(target=lambda: (until(lambda: service.seen), rpc.stop_proxy(demo))).start()
    with pytest.raises(rpc.ConnectionLostError, match="closed at this end"):
        invoke(demo.read, text())
    assert len(service.seen) == 1


def test_a_deadline_fails_one_call_and_its_late_reply_is_dropped(demo, service, invoke):
    invoke(demo.echo, text())
    with pytest.raises(TimeoutError, match=r"did not answer test\.Demo\.block within"):
        invoke(demo.block.with_options(timeout=0.05), text("late"))
    service.gate.set()
    assert invoke(demo.echo, text("next")) == text("next")


async def test_a_short_deadline_fires_behind_a_long_one(demo):
    long = asyncio.create_task(demo.poll.aio(text()))
    await demo.echo.aio(text())
    with pytest.raises(rpc.DeadlineExceededError):
        await demo.poll.with_options(timeout=0.05).aio(text())
    assert not long.done()
    long.cancel()


@pytest.mark.parametrize("timeout", [0, -1, None, float("inf"), float("nan")])
def test_every_call_has_a_finite_deadline(timeout):
    with pytest.raises(ValueError, match="timeout"):
        rpc.get_proxy(Demo, "127.0.0.1:1", timeout=timeout)


async def test_cancelling_a_call_leaves_the_connection_working(demo, demo_server, service):
    call = asyncio.create_task(demo.defer.aio(text("a")))
    await until_async(lambda: service.deferred)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    service.deferred["a"].set_result(text("late"))
    assert await demo.echo.aio(text()) == text()
    assert demo_server.metrics().counters.accepted_connections == 1


def test_a_future_can_be_cancelled(demo, service):
    future = demo.poll.future(text())
    until(lambda: service.seen)
    assert future.cancel()
    assert demo.echo.future(text()).result() == text()


def test_one_proxy_serves_one_loop_after_another(demo, demo_server):
    for _ in range(3):
        assert asyncio.run(demo.echo.aio(text())) == text()
    until(lambda: demo_server.metrics().open_connections == 0)


async def test_idle_connections_close_and_the_next_call_dials(demo_server):
    with rpc.Client(idle_timeout=0.05) as client:
        proxy = rpc.get_proxy(Demo, demo_server.address, client=client)
        for _ in range(2):
            assert proxy.echo(text()) == await proxy.echo.aio(text()) == text()
            await until_async(lambda: demo_server.metrics().open_connections == 0)
    assert demo_server.metrics().counters.accepted_connections >= 4


def test_a_waiting_call_keeps_its_connection_past_the_idle_timeout(demo_server, service, invoke):
    def answer_late():
        until(lambda: service.deferred)
        time.sleep(0.2)
        service.deferred["a"].set_result(text())

    threading.Thread(target=answer_late).start()
    with rpc.Client(idle_timeout=0.05, ping_interval=0.02) as client:
        proxy = rpc.get_proxy(Demo, demo_server.address, client=client)
        assert invoke(proxy.defer, text("a")) == text()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_uses_its_own_connections_and_client_id(start):
    class Service:
        def echo(self, request):
            return text(rpc.current_call().client_id.hex())

    server = start(builder(Service()))
    with rpc.get_proxy(Demo, server.address, timeout=TIMEOUT) as proxy:
        parent = proxy.echo(text())
        assert proxy.echo.future(text()).result() == parent
        child = os.fork()
        if child == 0:
            status = 1
            try:
                status = int(not proxy.echo(text()) == proxy.echo.future(text()).result() != parent)
                rpc.stop_proxy(proxy)
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
        assert proxy.echo(text()) == proxy.echo.future(text()).result() == parent
        assert server.metrics().counters.accepted_connections == 4
