import contextlib
import http.server
import socket
import threading

import pytest

from ripstop import rpc
from ripstop.rpc.transport import headers
from ripstop.rpc.transport.frames import FrameDecoder, read_part
from ripstop.rpc.transport.headers_pb2 import RequestHeader
from tests.support.rpc_demo import TIMEOUT, Demo, builder, read_to_end, text


class QuotaError(rpc.RemoteError, java_class="test.QuotaExceededException"):
    def __init__(self, used, allowed):
        super().__init__(f"{used} of {allowed}")


@contextlib.contextmanager
def scripted(script):
    """A proxy to a server that runs `script` on its first connection."""

    def serve():
        with listener.accept()[0] as sock:
            script(sock)
            read_to_end(sock)

    with socket.create_server(("127.0.0.1", 0)) as listener, rpc.Client(ping_interval=0.02) as own:
        threading.Thread(target=serve, daemon=True).start()
        address = listener.getsockname()
        yield rpc.get_proxy(Demo, address, retry=rpc.NO_RETRY, timeout=TIMEOUT, client=own)


def requests_on(sock):
    decoder = FrameDecoder()
    sock.recv(headers.PREAMBLE_SIZE, socket.MSG_WAITALL)
    while data := sock.recv(65536):
        yield from (read_part(RequestHeader, frame)[0] for frame in decoder.feed(data))


def calls_on(sock):
    return (header for header in requests_on(sock) if header.call_id >= 0)


@pytest.mark.parametrize(
    ("raised", "kind", "words"),
    [
        (QuotaError(3, 2), QuotaError, "test.QuotaExceededException: 3 of 2"),
        (rpc.RemoteError("gone", java_class="os.system"), rpc.RemoteError, "os.system: gone"),
        (ValueError("bug \udc80"), rpc.RemoteError, "python.ValueError: bug ?"),
        (OSError("disk"), rpc.RemoteError, "python.OSError: disk"),
        (SystemExit("bye"), rpc.RemoteError, "python.SystemExit: bye"),
        (
            rpc.RemoteError("far", java_class="a.B", code=rpc.ErrorCode.FATAL_UNAUTHORIZED),
            rpc.RemoteError,
            "a.B: far",
        ),
    ],
)
def test_a_handlers_exception_fails_only_its_call(start, raised, kind, words):
    class Service:
        def echo(self, request):
            raise raised

        async def echo_async(self, request):
            raise raised

    server = start(builder(Service()))
    with rpc.get_proxy(Demo, server.address) as proxy:
        for method in proxy.echo, proxy.echo_async:
            with pytest.raises(rpc.RemoteError) as caught:
                method(text())
            error = caught.value
            assert (type(error), str(error), error.code, error.fatal) == (kind, words, 1, False)
    assert server.metrics().counters.accepted_connections == 1


def test_a_web_port_is_named(invoke):
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as web:
        threading.Thread(target=web.handle_request).start()
        with (
            rpc.get_proxy(Demo, web.server_address) as proxy,
            pytest.raises(rpc.ProtocolError, match=f"{web.server_port}: this port speaks HTTP"),
        ):
            invoke(proxy.echo, text())


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", rpc.ProtocolError, "speaks HTTP"),
        (b"SSH-2.0-OpenSSH\r\n", rpc.ProtocolError, "does not speak Hadoop RPC.*SSH-2.0"),
        (b"\x15\x03\x03\x00\x02\x02\x50", rpc.ProtocolError, "speaks TLS"),
        (b"\xff" * 8, rpc.VersionMismatchError, "older than version 9"),
        (b"\0\0\0\2\x05\x08", rpc.ProtocolError, "runs past the end"),
    ],
)
def test_another_protocol_is_named(answer, kind, words):
    with scripted(lambda sock: sock.sendall(answer)) as proxy, pytest.raises(kind, match=words):
        proxy.echo(text())


def test_a_reply_for_another_client_is_refused():
    def script(sock):
        header = next(calls_on(sock))
        header.client_id = b"someone else's.."
        sock.sendall(headers.success_response(header, b"\0"))

    with scripted(script) as proxy, pytest.raises(rpc.ProtocolError, match="another client"):
        proxy.echo(text())


def test_a_reply_of_the_wrong_type_is_named():
    def script(sock):
        sock.sendall(headers.success_response(next(calls_on(sock)), b"\2\x0a\x05"))

    with scripted(script) as proxy, pytest.raises(rpc.ProtocolError, match="not a StringValue"):
        proxy.echo(text())


def test_a_waiting_call_pings(invoke):
    def script(sock):
        requests = requests_on(sock)
        call = next(header for header in requests if header.call_id >= 0)
        assert [next(requests).call_id for _ in range(2)] == [headers.ControlId.PING] * 2
        sock.sendall(headers.success_response(call, b"\0"))

    with scripted(script) as proxy:
        assert invoke(proxy.echo, text()) == text("")


@pytest.mark.parametrize(
    ("error", "others"),
    [
        (rpc.AccessControlError("no"), rpc.AccessControlError),
        (rpc.RetriableError("Server too busy"), rpc.ConnectionLostError),
    ],
)
def test_a_fatal_error_fails_every_call_but_invites_only_one_retry(error, others):
    def script(sock):
        calls = calls_on(sock)
        _, second = next(calls), next(calls)
        sock.sendall(headers.error_response(second, error, fatal=True))

    with scripted(script) as proxy:
        first, second = proxy.block.future(text()), proxy.block.future(text())
        assert (type(first.exception()), type(second.exception())) == (others, type(error))
        assert second.exception().fatal


def test_messages_over_the_clients_limits_give_both_sizes(demo_server, invoke):
    with rpc.Client(max_request_size=1000, max_response_size=2000) as client:
        proxy = rpc.get_proxy(Demo, demo_server.address, client=client)
        with pytest.raises(rpc.MessageTooLargeError, match=r"request of 5,0\d\d .* limit of 1,000"):
            invoke(proxy.echo, text("x" * 5000))
        with pytest.raises(rpc.MessageTooLargeError, match=r"reply of 5,0\d\d .* limit of 2,000"):
            invoke(proxy.inflate, text("5000"))
        assert invoke(proxy.echo, text()) == text()


@pytest.mark.parametrize("size", [2000, 8_000_000])
def test_a_request_over_the_servers_limit_gives_both_sizes(start, invoke, size):
    server = start(builder().limits(max_request_size=1000))
    sizes = rf"request of {size // 1000:,},\d+ bytes .* server's limit of 1,000"
    with rpc.get_proxy(Demo, server.address) as proxy:
        with pytest.raises(rpc.MessageTooLargeError, match=sizes):
            invoke(proxy.echo, text("x" * size))
        assert invoke(proxy.echo, text()) == text()


def test_other_calls_are_not_blamed_for_a_request_over_the_limit(start):
    server = start(builder().limits(max_request_size=1000))
    with rpc.get_proxy(Demo, server.address, retry=rpc.NO_RETRY) as proxy:
        proxy.echo.future(text()).result()
        other, large = proxy.defer.future(text()), proxy.echo.future(text("x" * 2000))
        assert isinstance(large.exception(), rpc.MessageTooLargeError)
        assert isinstance(other.exception(), rpc.ConnectionLostError)


def test_a_limit_is_suspected_when_a_server_hangs_up_on_a_large_request():
    def script(sock):
        received = 0
        while received < 10_000:
            received += len(sock.recv(10_000))
        sock.shutdown(socket.SHUT_WR)

    with (
        scripted(script) as proxy,
        pytest.raises(rpc.ConnectionLostError, match=r"2,000,0\d\d bytes may be over"),
    ):
        proxy.echo_inline(text("x" * 2_000_000))
