import socket
import threading
import time

import pytest

from ripstop import rpc
from tests.support.rpc_demo import Demo, DemoService, builder, text, until, unused_address

QUICK = rpc.RetryPolicy(delay=0.001)


class Failing:
    """Raises the errors in turn, and then echoes."""

    def __init__(self, *errors):
        self.errors = list(errors)
        self.attempts = []

    def block(self, request):
        call = rpc.current_call()
        self.attempts.append((call.client_id, call.call_id, call.retry_count))
        if self.errors:
            raise self.errors.pop(0)
        return request


def test_a_failed_dial_does_not_spoil_a_proxy(start, invoke):
    address = unused_address()
    with rpc.get_proxy(Demo, address, retry=QUICK) as proxy:
        with pytest.raises(rpc.ConnectError, match=f"cannot connect to {address}: .*refused"):
            invoke(proxy.echo, text())
        start(builder(address=address))
        assert invoke(proxy.echo, text()) == text()


def test_a_restart_between_calls_fails_nothing_even_without_retries(start, invoke):
    server = start(builder())
    with rpc.get_proxy(Demo, server.address, retry=rpc.NO_RETRY) as proxy:
        for _ in range(3):
            assert invoke(proxy.echo_inline, text()) == text()
            server.stop()
            server = start(builder(address=server.address))


def test_a_restart_is_noticed_however_little_time_it_takes(start, invoke, monkeypatch):
    now = time.monotonic()
    for module in "connection", "blocking", "asynchronous":
        monkeypatch.setattr(f"ripstop.rpc.client.{module}.monotonic", lambda: now)
    test_a_restart_between_calls_fails_nothing_even_without_retries(start, invoke)


def test_a_retry_keeps_its_ids_and_counts_up(start, invoke):
    service = Failing(rpc.RetriableError("wait"), rpc.StandbyError("wait"))
    with rpc.get_proxy(Demo, start(builder(service)).address, retry=QUICK) as proxy:
        assert invoke(proxy.block, text()) == text()
    client_id, call_id, _ = service.attempts[0]
    assert service.attempts == [(client_id, call_id, count) for count in range(3)]


def test_attempts_run_out(start):
    service = Failing(*[rpc.RetriableError("wait")] * 5)
    with (
        rpc.get_proxy(Demo, start(builder(service)).address, retry=QUICK) as proxy,
        pytest.raises(rpc.RetriableError),
    ):
        proxy.block(text())
    assert len(service.attempts) == 3


def test_endless_attempts_end_at_the_deadline():
    retry = rpc.RetryPolicy(attempts=None, delay=0.001)
    with (
        rpc.get_proxy(Demo, unused_address(), retry=retry, timeout=0.1) as proxy,
        pytest.raises((rpc.ConnectError, rpc.DeadlineExceededError)),
    ):
        proxy.echo(text())


def test_an_application_error_is_not_retried_unless_the_policy_says_so(start):
    class Stubborn(rpc.RetryPolicy):
        def action(self, error, method):
            return rpc.RetryAction.RETRY

    service = Failing(*[rpc.AccessControlError("no")] * 2)
    with rpc.get_proxy(Demo, start(builder(service)).address) as proxy:
        with pytest.raises(rpc.AccessControlError):
            proxy.block(text())
        assert proxy.block.with_options(retry=Stubborn(delay=0))(text()) == text()


def test_failover_passes_the_dead_and_the_standby_and_stays(start, invoke):
    standby = Failing(*[rpc.StandbyError("not me")] * 9)
    addresses = [unused_address(), *(start(builder(s)).address for s in (standby, Failing()))]
    with rpc.get_proxy(Demo, addresses, retry=rpc.NO_RETRY) as proxy:
        assert invoke(proxy.block, text()) == invoke(proxy.block, text()) == text()
        assert rpc.current_address(proxy) == addresses[2]
    assert len(standby.attempts) == 1


def test_calls_that_fail_together_move_the_proxy_once(start):
    addresses = [unused_address(), start(builder()).address]
    with rpc.get_proxy(Demo, addresses, retry=rpc.NO_RETRY) as proxy:
        futures = [proxy.echo.future(text()) for _ in range(50)]
        assert [future.result() for future in futures] == [text()] * 50


def test_when_no_server_answers_the_error_names_them_all(tmp_path):
    addresses = [str(unused_address()), f"unix:{tmp_path}/absent"]
    with rpc.get_proxy(Demo, addresses, retry=QUICK) as proxy:
        with pytest.raises(rpc.ConnectError) as raised:
            proxy.echo(text())
        assert all(address in str(raised.value) for address in addresses)


@pytest.mark.parametrize(("name", "again"), [("defer", False), ("read", True), ("charge", True)])
def test_a_call_that_may_have_run_is_repeated_only_if_marked(start, service, invoke, name, again):
    class Second:
        defer = read = charge = staticmethod(lambda request: text("second"))

    first = start(builder(service))
    threading.Thread(target=lambda: (until(lambda: service.seen), first.stop(grace=0))).start()
    with rpc.get_proxy(Demo, [first.address, start(builder(Second())).address]) as proxy:
        if again:
            assert invoke(getattr(proxy, name), text()) == text("second")
        else:
            with pytest.raises(rpc.ConnectionLostError):
                invoke(getattr(proxy, name), text())


def test_a_hung_server_is_passed_over_after_the_attempt_timeout(start, invoke):
    with socket.create_server(("127.0.0.1", 0)) as hung:
        addresses = [hung.getsockname(), start(builder()).address]
        retry = rpc.RetryPolicy(attempts=None, delay=0.001, attempt_timeout=0.2)
        with rpc.get_proxy(Demo, addresses, retry=retry) as proxy:
            assert invoke(proxy.echo, text()) == text()


def test_a_dial_that_outlasts_the_deadline_moves_the_proxy_on(start, invoke):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full:
        addresses = [full.getsockname(), start(builder()).address]
        # With its one place taken, the port leaves further dials unanswered.
        with socket.create_connection(addresses[0]), rpc.get_proxy(Demo, addresses) as proxy:
            with pytest.raises(rpc.DeadlineExceededError, match="while connecting") as raised:
                invoke(proxy.echo_inline.with_options(timeout=0.05), text())
            assert isinstance(raised.value, rpc.ConnectError)
            assert rpc.current_address(proxy) == addresses[1]


def test_a_connection_that_has_gone_silent_is_replaced(invoke):
    with socket.create_server(("127.0.0.1", 0)) as hung:
        hung.settimeout(30)
        with rpc.wait_for_proxy(Demo, hung.getsockname(), timeout=0.2) as proxy:
            for size in 10, 20_000_000, 10:
                with pytest.raises(rpc.DeadlineExceededError):
                    invoke(proxy.echo_inline, text("x" * size))
        for _ in range(2):
            hung.accept()[0].close()


def test_wait_for_proxy_waits_for_the_server(start):
    address = unused_address()
    threading.Timer(0.1, lambda: start(builder(DemoService(), address))).start()
    with rpc.wait_for_proxy(Demo, [unused_address(), address], retry=rpc.NO_RETRY) as proxy:
        assert rpc.current_address(proxy) == address
        assert proxy.echo(text()) == text()


def test_wait_for_proxy_gives_up():
    with pytest.raises(rpc.ConnectError, match=r"no server within 0\.05 s"):
        rpc.wait_for_proxy(Demo, unused_address(), wait=0.05)


def test_pauses_double_up_to_the_cap():
    policy = rpc.RetryPolicy(delay=1, max_delay=5)
    for earlier, longest in (0, 1), (1, 2), (2, 4), (3, 5), (5000, 5):
        assert longest / 2 <= policy.pause(earlier) <= longest
