import asyncio
import os
import re
import signal
import socket
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from google.protobuf.wrappers_pb2 import StringValue

from ripstop import rpc
from ripstop.rpc.transport.headers import call_request
from tests.support.peers import ROOT
from tests.support.rpc_demo import TIMEOUT, Demo, RawClient, builder, text, until, until_async


def test_a_handler_sees_its_caller_and_call(start):
    class Service:
        def echo(self, request):
            call = rpc.current_call()
            caller = rpc.current_caller()
            words = caller.user, caller.real_user, caller.method, caller.protocol
            return text(" ".join((*words, caller.peer.address, call.caller_context)))

        @rpc.inline
        def echo_inline(self, request):
            return self.echo(request)

        async def echo_async(self, request):
            await asyncio.sleep(0.01)
            return self.echo(request)

    address = start(builder(Service())).address
    with rpc.Client() as client:
        calls = {}
        for name in "echo", "echo_inline", "echo_async":
            for user in "ann", "bob":
                credentials = rpc.SimpleUser(user, real_user="hue")
                proxy = rpc.get_proxy(Demo, address, credentials=credentials, client=client)
                call = getattr(proxy, name).with_options(caller_context=name).future(text())
                calls[f"{user} hue SIMPLE test.Demo 127.0.0.1 {name}"] = call
        assert [call.result().value for call in calls.values()] == list(calls)
    with pytest.raises(RuntimeError, match="only inside a handler"):
        rpc.current_caller()


def test_a_handler_may_return_encoded_bytes_but_not_just_anything(start):
    class Service:
        def echo(self, request):
            return request.SerializeToString()

        def echo_inline(self, request):
            return None

    with rpc.get_proxy(Demo, start(builder(Service())).address) as proxy:
        with pytest.raises(rpc.RpcServerError, match="returned NoneType, not StringValue") as error:
            proxy.echo_inline(text())
        assert error.value.code == rpc.ErrorCode.SERIALIZING_RESPONSE
        assert proxy.echo(text()) == text()
        with pytest.raises(rpc.NoSuchMethodError):
            proxy.block(text())


@pytest.mark.parametrize(
    ("kind", "body", "code"),
    [
        (2, b"\5\xff", 13),
        (2, b"\x08\n\1\xff\x12\1p\x18\1\0", 13),
        (1, b"", 3),
        (7, b"", 12),
    ],
)
def test_a_call_that_cannot_be_routed_is_answered(demo_server, kind, body, code):
    with RawClient(demo_server.address) as client:
        client.socket.sendall(call_request(kind, 4, client.session.client_id, 0, None, body))
        [(call_id, error)] = client.replies(1)
    assert (call_id, error.code, error.fatal) == (4, code, code >= 10)


def test_a_bug_in_a_security_policy_lets_nobody_in(start, service, caplog):
    class Broken(rpc.SecurityPolicy):
        def authorize(self, caller, protocol):
            raise KeyError("oops")

    server = start(builder(service).security(Broken()))
    with rpc.get_proxy(Demo, server.address) as proxy, pytest.raises(ConnectionError):
        proxy.echo(text())
    assert service.callers == []
    assert "oops" in caplog.text


def test_a_deferred_response_may_fail_or_be_cancelled(demo, service):
    failed, cancelled = demo.defer.future(text("a")), demo.defer.future(text("b"))
    until(lambda: len(service.deferred) == 2)
    service.deferred["a"].set_exception(rpc.AccessControlError("no"))
    service.deferred["b"].cancel()
    assert isinstance(failed.exception(), rpc.AccessControlError)
    assert cancelled.exception().java_class.endswith("CancellationException")


async def test_long_polls_hold_no_thread_and_end_with_their_connection(service):
    threads = set(threading.enumerate())
    async with builder(service).build() as server:
        with RawClient(server.address) as client:
            for index in range(0, 3000, 100):
                frames = (client.frame("poll", "", index + offset) for offset in range(100))
                client.socket.sendall(b"".join(frames))
                await until_async(lambda index=index: len(service.seen) == index + 100)
            client.send("defer", "a", 3000)
            await until_async(lambda: service.deferred)
            assert set(threading.enumerate()) <= threads
        await until_async(lambda: len(service.cancelled) == 3000)
        assert service.deferred["a"].cancelled()


@pytest.mark.parametrize("readers", [1, 3])
async def test_async_and_inline_handlers_run_in_the_callers_loop(readers):
    loops, authorizing = set(), []

    class Service:
        async def echo_async(self, request):
            return self.echo_inline(request)

        @rpc.inline
        def echo_inline(self, request):
            loops.add(asyncio.get_running_loop())
            return request

    class Watching(rpc.SecurityPolicy):
        def handshake(self, peer, *, sasl):
            authorizing.append(threading.get_ident())
            return super().handshake(peer, sasl=sasl)

    async with builder(Service()).readers(readers).security(Watching()).build() as server:
        for _ in range(6):
            async with rpc.get_proxy(Demo, server.address) as proxy:
                calls = [proxy.echo_async.aio, proxy.echo_inline.aio] * 100
                assert await asyncio.gather(*(call(text()) for call in calls)) == [text()] * 200
        with pytest.raises(RuntimeError, match="stop_async"):
            server.stop()
    assert loops == {asyncio.get_running_loop()}
    assert len(set(authorizing)) == readers
    assert authorizing == authorizing[:readers] * (6 // readers)


def test_blocking_handlers_run_side_by_side_up_to_their_number(start, service):
    server = start(builder(service).handlers(3))
    with rpc.get_proxy(Demo, server.address) as proxy:
        calls = [proxy.block.future(text()) for _ in range(5)]
        until(lambda: (len(service.seen), server.metrics().queued_calls) == (3, 2))
        assert proxy.echo_inline(text()) == text()
        service.gate.set()
        assert [call.result() for call in calls] == [text()] * 5


def test_a_queued_call_is_skipped_when_its_connection_has_closed(start, service):
    server = start(builder(service).handlers(1))
    with RawClient(server.address) as client:
        client.send("block", "runs", 0)
        client.send("block", "skipped", 1)
        until(lambda: service.seen and server.metrics().queued_calls == 1)
    until(lambda: server.metrics().open_connections == 0)
    service.gate.set()
    until(lambda: server.metrics().queued_calls == 0)
    server.stop()
    assert service.seen == ["runs"]


def test_each_protocol_on_a_connection_is_authorized(start):
    class Other(Demo, name="test.Other"):
        pass

    class OnlyOther(rpc.SecurityPolicy):
        def authorize(self, caller, protocol):
            if protocol != "test.Other":
                raise rpc.AuthorizationError(f"not {protocol}")

    server = start(builder().security(OnlyOther()))
    with rpc.get_proxy(Demo, server.address) as proxy:
        with pytest.raises(rpc.AuthorizationError) as refused:
            proxy.echo(text())
        assert refused.value.fatal
    with RawClient(server.address, protocol=Other.spec.name) as client:
        client.send("echo", "")
        [(_, error)] = client.replies(1)
    assert (type(error), error.fatal) == (rpc.AuthorizationError, False)


def test_a_graceful_stop_finishes_calls_and_turns_new_ones_away(demo_server, service):
    with RawClient(demo_server.address) as client:
        client.send("block", "old", 1)
        until(lambda: service.seen)
        stopping = threading.Thread(target=demo_server.stop, args=[TIMEOUT])
        stopping.start()
        until(lambda: not is_listening(demo_server.address))
        client.send("echo", "new", 2)
        [(_, refusal)] = client.replies(1)
        service.gate.set()
        assert client.replies(1) == [(1, b"\5\n\3old")]
        stopping.join()
    assert isinstance(refusal, rpc.StandbyError)


def is_listening(address):
    with socket.socket() as sock:
        return sock.connect_ex((address.host, address.port)) == 0


def test_stopping_leaves_no_thread_and_cancels_what_outlasts_the_grace(service):
    before = set(threading.enumerate())
    server = builder(service).readers(2).build().start()
    with RawClient(server.address) as client:
        client.send("poll", "a", 0)
        client.send("echo", "", 1)
        client.replies(1)
        until(lambda: service.seen)
        server.stop(grace=0.02)
    assert service.cancelled == ["a"]
    assert set(threading.enumerate()) <= before
    with pytest.raises(RuntimeError, match="only once"):
        server.start()


async def test_a_server_on_its_own_thread_is_stopped_from_outside_it():
    class Service:
        async def echo_async(self, request):
            server.stop()

    server = builder(Service()).build().start()
    async with rpc.get_proxy(Demo, server.address) as proxy:
        with pytest.raises(rpc.RemoteError, match="would block the server's own loop"):
            await proxy.echo_async.aio(text())
    await server.stop_async()
    assert not is_listening(server.address)


def test_metrics_count_calls_errors_and_times(demo, demo_server, service):
    demo.echo(text())
    with pytest.raises(rpc.RemoteError):
        demo.inflate(text("not a number"))
    waiting = demo.defer.future(text("a"))
    until(lambda: service.deferred)
    assert demo_server.metrics().unanswered_calls == 1
    threading.Timer(0.03, service.deferred["a"].set_result, [text()]).start()
    waiting.result()
    methods = demo_server.metrics().methods
    assert {name: (each.calls, each.errors) for name, each in methods.items()} == {
        "test.Demo/1/echo": (1, 0),
        "test.Demo/1/inflate": (1, 1),
        "test.Demo/1/defer": (1, 0),
    }
    slow = methods["test.Demo/1/defer"].processing_time
    assert 0.03 <= slow.mean <= slow.quantile(0.99)
    assert methods["test.Demo/1/echo"].queue_time.total > 0


def test_a_unix_socket_is_private_knows_the_uid_and_is_removed(start, service, tmp_path):
    path = tmp_path / "s"
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    server = start(builder(service, f"unix:{path}").listen("127.0.0.1:0"))
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    for address in server.addresses:
        with rpc.get_proxy(Demo, str(address)) as proxy:
            proxy.echo(text())
    peers = [(caller.peer.listener, caller.peer.uid) for caller in service.callers]
    assert peers == list(zip(server.addresses, [os.getuid(), None], strict=True))
    server.stop()
    assert not path.exists()


def test_an_address_in_use_is_refused_and_left_alone(start, tmp_path):
    live = start(builder(address=f"unix:{tmp_path}/live").listen("127.0.0.1:0"))
    (tmp_path / "file").write_text("precious")
    for taken in *live.addresses, f"unix:{tmp_path}/file":
        with pytest.raises(OSError, match=f"cannot listen on {taken}: Address already in use"):
            builder(address=f"unix:{tmp_path}/first").listen(taken).build().start()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "live"]
    assert (tmp_path / "file").read_text() == "precious"


SHARING = """
import os, sys
from tests.support.rpc_demo import builder, text
class Service:
    def echo(self, request):
        return text(str(os.getpid()))
with builder(Service(), sys.argv[1], reuse_port=True).build() as server:
    print(server.address, flush=True)
    sys.stdin.read()
"""


def test_several_processes_share_a_port():
    def launch(address):
        command = [sys.executable, "-c", SHARING, address]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen(command, cwd=ROOT, text=True, **pipes)

    with launch("127.0.0.1:0") as first, launch(address := first.stdout.readline()) as second:
        second.stdout.readline()
        pids = set()

        def both_have_answered():
            with rpc.get_proxy(Demo, address) as proxy:
                pids.add(int(proxy.echo(text()).value))
            return len(pids) == 2

        until(both_have_answered)
    assert pids == {first.pid, second.pid}


def catches(process, number):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"SigCgt:\s*(\w+)", status)[1], 16) >> (number - 1) & 1


def test_the_example_echoes_and_ends_cleanly_on_sigterm():
    class Echo(rpc.Protocol, name="ripstop.examples.Echo", version=1):
        @rpc.method
        def echo(self, request: StringValue) -> StringValue: ...

    command = [sys.executable, ROOT / "examples/echo_server.py", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as example:
        try:
            with rpc.get_proxy(Echo, example.stdout.readline().split()[-1]) as proxy:
                assert proxy.echo(text()) == text()
            until(lambda: catches(example, signal.SIGTERM))
        finally:
            example.terminate()
    assert example.returncode == 0
