"""Telling a slow server from a frozen one, and a busy one from a dead one."""

import asyncio
import gc
import pickle
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ripstop import rpc
from ripstop.rpc import errors
from ripstop.rpc.client.asynchronous import AsyncConnection
from ripstop.rpc.client.background import background
from ripstop.rpc.security import ServerSecurity, TokenIssuer
from tests.support.rpc_demo import TIMEOUT, Demo, builder, text, until, until_async, unused_address

HEDGED = rpc.RetryPolicy(attempts=None, delay=0.001, max_delay=0.01, hedge_after=0.1)


class Refusing:
    def __init__(self, error, times=10**9):
        self.error, self.times, self.calls = error, times, 0

    def read(self, request):
        self.calls += 1
        if self.calls <= self.times:
            raise self.error
        return text("second")

    block = read


@pytest.fixture
def frozen():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening.getsockname()


def test_a_slow_server_runs_the_call_once_and_is_waited_for(start, service, invoke):
    standby = Refusing(rpc.StandbyError("not me"))
    addresses = [start(builder(each)).address for each in (service, standby)] + [unused_address()]

    def answer_late():
        until(lambda: service.deferred)
        asked = standby.calls
        until(lambda: standby.calls > asked + 3)
        service.deferred["hello"].set_result(text("slow"))

    threading.Thread(target=answer_late).start()
    with rpc.get_proxy(Demo, addresses, retry=HEDGED) as proxy:
        assert invoke(proxy.read, text()) == text("slow")
        assert rpc.current_address(proxy) == addresses[0]
    assert service.seen == ["hello"]


def test_a_server_that_freezes_in_a_call_is_left_for_the_new_active(start, service, invoke):
    second = Refusing(rpc.StandbyError("not yet"), times=3)
    addresses = [start(builder(each)).address for each in (service, second)]
    with rpc.get_proxy(Demo, addresses, retry=HEDGED) as proxy:
        assert invoke(proxy.read, text()) == text("second")
        assert rpc.current_address(proxy) == addresses[1]


def test_the_new_actives_error_ends_the_wait(start, service):
    second = Refusing(rpc.AccessControlError("no"))
    addresses = [start(builder(each)).address for each in (service, second)]
    with rpc.get_proxy(Demo, addresses, retry=HEDGED) as proxy:
        with pytest.raises(rpc.AccessControlError):
            proxy.read(text())
        assert rpc.current_address(proxy) == addresses[1]


def test_a_blocking_call_that_is_answered_in_time_needs_no_other_thread(start, monkeypatch):
    monkeypatch.setattr(background, "future_loop", None)
    addresses = [
        start(builder(Refusing(rpc.AccessControlError("no"), 1))).address,
        unused_address(),
    ]
    with rpc.get_proxy(Demo, addresses, retry=rpc.RetryPolicy(hedge_after=TIMEOUT)) as proxy:
        with pytest.raises(rpc.AccessControlError):
            proxy.read(text())
        assert proxy.read(text()) == text("second")


def waiting_calls(proxy):
    connections = [each for channel in proxy._invoker._channels for each in channel._open]
    return [call for each in connections for call in (*each._calls, *each._overdue_at)]


async def test_an_asyncio_call_that_is_answered_in_time_needs_no_task_or_timer(start, monkeypatch):
    addresses = [start(builder()).address, unused_address()]
    async with rpc.get_proxy(Demo, addresses, retry=rpc.RetryPolicy(hedge_after=TIMEOUT)) as proxy:
        await proxy.echo.aio(text())
        with monkeypatch.context() as patch:
            for name in "create_task", "call_at":
                patch.setattr(asyncio.get_running_loop(), name, None)
            assert await proxy.echo.aio(text()) == text()
        assert not waiting_calls(proxy)


async def test_each_asyncio_call_on_a_connection_becomes_overdue(start, service):
    class Standby:
        def read(self, request):
            asked.add(request.value)
            raise rpc.StandbyError("not me")

    asked, calls = set(), {}
    addresses = [start(builder(each)).address for each in (service, Standby())]
    async with rpc.get_proxy(Demo, addresses, retry=HEDGED) as proxy:
        for name in "abc":
            calls[name] = asyncio.create_task(proxy.read.aio(text(name)))
            await until_async(lambda name=name: name in service.deferred)
        await until_async(lambda: asked == set(calls))
        for name, call in calls.items():
            service.deferred[name].set_result(text(name))
            assert await call == text(name)
        await until_async(lambda: not waiting_calls(proxy))
    assert service.seen == list(calls)


@pytest.mark.parametrize("when", ["before", "as", "after"])
@pytest.mark.parametrize("stop", [False, True])
async def test_a_call_cancelled_around_its_hedge_leaves_nothing(
    start, service, monkeypatch, caplog, when, stop
):
    gc.collect()  # A task that an earlier test left behind is logged when it is collected.
    caplog.clear()

    def cancel():
        call.cancel()
        if stop:
            rpc.stop_proxy(proxy)

    def report_and_cancel(connection, call_id):
        if when == "before":
            cancel()
        report(connection, call_id)
        if when == "as":
            cancel()
        if when == "after":
            asyncio.get_running_loop().call_soon(cancel)

    gc.collect()  # Or the collection below would also log what earlier tests left behind.
    caplog.clear()
    report = AsyncConnection._report_overdue
    addresses = [start(builder(service)).address, unused_address()]
    async with rpc.get_proxy(Demo, addresses, retry=rpc.RetryPolicy(hedge_after=TIMEOUT)) as proxy:
        await proxy.echo.aio(text())
        [connection] = proxy._invoker._channels[0]._open
        monkeypatch.setattr(AsyncConnection, "_report_overdue", report_and_cancel)
        call = asyncio.create_task(proxy.read.with_options(retry=HEDGED).aio(text()))
        await asyncio.wait([call], timeout=TIMEOUT)
        assert call.cancelled()
        await until_async(lambda: not connection._calls and not connection._overdue_at)
    call = None
    gc.collect()
    assert not [each for each in caplog.records if each.name == "asyncio"]


@pytest.mark.parametrize("size", [1, 20_000_000])
def test_blocking_calls_leave_a_server_that_has_stopped_reading(start, service, size):
    class Freezing:
        @rpc.inline
        def echo(self, request):
            if not request.value:
                return request
            service.gate.wait(TIMEOUT)
            raise rpc.StandbyError("no longer")

    addresses = [start(builder(each)).address for each in (Freezing(), service)]
    with rpc.get_proxy(Demo, addresses, retry=HEDGED) as proxy, ThreadPoolExecutor(3) as pool:
        proxy.echo(text(""))
        requests = [text("x"), text("x" * size), text("y")]
        assert list(pool.map(proxy.echo, requests)) == requests
        until(lambda: all("overdue" not in each.name for each in threading.enumerate()))


def test_silent_servers_end_at_the_deadline(start, service, frozen, invoke):
    addresses = [start(builder(service)).address, frozen]
    with (
        rpc.get_proxy(Demo, addresses, retry=HEDGED, timeout=0.3) as proxy,
        pytest.raises((rpc.DeadlineExceededError, rpc.ConnectError)),
    ):
        invoke(proxy.read, text())


def test_stopping_the_proxy_ends_a_hedged_call():
    with rpc.get_proxy(Demo, [unused_address(), unused_address()], retry=HEDGED) as proxy:
        future = proxy.read.future(text())
    assert isinstance(future.exception(30), rpc.ConnectError)


def test_a_blocking_call_in_a_futures_callback_does_not_wait_for_itself(start, service):
    replies = []
    addresses = [start(builder(service)).address, unused_address()]
    with rpc.get_proxy(Demo, addresses, retry=HEDGED) as proxy:
        proxy.read.future(text()).add_done_callback(lambda _: replies.append(proxy.echo(text())))
        until(lambda: service.deferred)
        service.deferred["hello"].set_result(text())
        until(lambda: replies == [text()])


def test_a_call_that_cannot_be_repeated_is_never_sent_to_a_frozen_server(start, frozen, invoke):
    with rpc.get_proxy(Demo, [frozen, start(builder()).address], retry=HEDGED) as proxy:
        assert invoke(proxy.echo_inline, text()) == text()


def test_negotiated_simple_is_accepted_or_refused_as_plain_simple_is(start):
    def call(**options):
        security = ServerSecurity(tokens=TokenIssuer(bytes(16)), **options)
        addresses = [unused_address(), start(builder().security(security)).address]
        with rpc.get_proxy(Demo, addresses, retry=HEDGED) as proxy:
            return proxy.echo(text())

    assert call(simple=True) == text()
    with pytest.raises(rpc.AccessControlError, match="SIMPLE authentication is not enabled"):
        call()


def test_by_default_a_busy_server_is_waited_for(start):
    with rpc.get_proxy(Demo, start(builder(Refusing(rpc.RetriableError("busy"), 4))).address) as p:
        assert p.block(text()) == text("second")


def test_an_observer_is_a_standby(start):
    name = "org.apache.hadoop.ipc.ObserverRetryOnActiveException"
    services = Refusing(rpc.RemoteError("a write", java_class=name)), Refusing(None, 0)
    with rpc.get_proxy(Demo, [start(builder(each)).address for each in services]) as proxy:
        assert proxy.block(text()) == text("second")


def test_declaring_a_class_for_a_built_in_name_keeps_failover(start, monkeypatch):
    monkeypatch.setattr(errors, "_BY_JAVA_CLASS", dict(errors._BY_JAVA_CLASS))

    class Mine(rpc.RemoteError, java_class=rpc.StandbyError.java_class):
        pass

    addresses = [start(builder(Refusing(Mine("not me"), times))).address for times in (99, 0)]
    with rpc.get_proxy(Demo, addresses) as proxy:
        assert proxy.block(text()) == text("second")
    with rpc.get_proxy(Demo, addresses[0], retry=rpc.NO_RETRY) as proxy:
        error = proxy.block.future(text()).exception()
    for each in error, pickle.loads(pickle.dumps(error)):
        assert isinstance(each, Mine)
        assert isinstance(each, rpc.StandbyError)
        assert each.message == "not me"
