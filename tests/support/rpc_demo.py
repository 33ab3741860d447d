"""A small protocol, its service, and a client that sends raw bytes."""

import asyncio
import atexit
import socket
import threading
import time
from concurrent.futures import Future

from google.protobuf.wrappers_pb2 import StringValue as Text

from ripstop import rpc
from ripstop.rpc.transport import headers
from ripstop.rpc.transport.client_session import ClientSession

TIMEOUT = 30


def text(value="hello"):
    return Text(value=value)


class Demo(rpc.Protocol, name="test.Demo", version=1):
    @rpc.method(idempotent=True)
    def echo(self, request: Text) -> Text: ...
    @rpc.method
    def echo_inline(self, request: Text) -> Text: ...
    @rpc.method
    def echo_async(self, request: Text) -> Text: ...
    @rpc.method
    def inflate(self, request: Text) -> Text: ...
    @rpc.method
    def block(self, request: Text) -> Text: ...
    @rpc.method
    def defer(self, request: Text) -> Text: ...
    @rpc.method
    def poll(self, request: Text) -> Text: ...
    @rpc.method(idempotent=True)
    def read(self, request: Text) -> Text: ...
    @rpc.method(at_most_once=True)
    def charge(self, request: Text) -> Text: ...


class DemoService:
    def __init__(self):
        self.seen = []
        self.callers = []
        self.gate = threading.Event()
        self.deferred = {}
        self.cancelled = []

    def echo(self, request):
        self.callers.append(rpc.current_caller())
        return request

    @rpc.inline
    def echo_inline(self, request):
        return request

    async def echo_async(self, request):
        await asyncio.sleep(0)
        return request

    @rpc.inline
    def inflate(self, request):
        self.seen.append(request.value)
        return text("x" * int(request.value))

    def block(self, request):
        """Holds its thread until the gate opens."""
        self.seen.append(request.value)
        self.gate.wait(TIMEOUT)
        return request

    @rpc.inline
    def defer(self, request):
        self.seen.append(request.value)
        self.deferred[request.value] = Future()
        return self.deferred[request.value]

    async def poll(self, request):
        """Never answers."""
        self.seen.append(request.value)
        try:
            await asyncio.Event().wait()
        finally:
            self.cancelled.append(request.value)

    read = charge = defer


def builder(service=None, address="127.0.0.1:0", **listen):
    return (
        rpc.ServerBuilder()
        .add(Demo, service or DemoService(), partial=True)
        .listen(address, **listen)
    )


def until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.002)


async def until_async(condition):
    async with asyncio.timeout(TIMEOUT):
        while not condition():
            await asyncio.sleep(0.002)


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


def unused_address():
    """It stays bound, so that a server gets this port only by asking for it."""
    sock = socket.socket()
    atexit.register(sock.close)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.bind(("127.0.0.1", 0))
    return rpc.Address(*sock.getsockname())


def connect(address):
    return socket.create_connection((address.host, address.port), TIMEOUT)


def read_to_end(sock):
    received = b""
    try:
        while data := sock.recv(65536):
            received += data
    except ConnectionResetError:
        pass
    return received


class RawClient:
    """Sends calls, and reads only when it is told to."""

    def __init__(self, address, user="raw", client_id=b"0123456789abcdef", protocol="test.Demo"):
        handshake = rpc.SimpleUser(user).handshake(address, protocol)
        self.session = ClientSession(handshake, protocol, client_id)
        self.socket = connect(address)
        self.socket.sendall(self.session.handshake_output())

    def frame(self, attribute, value, call_id=0, retry_count=0):
        spec = Demo.spec
        method = next(each for each in spec.methods if each.attribute == attribute)
        body = spec.engine.stub(method).encode([text(value)])
        client_id = self.session.client_id
        return headers.call_request(spec.engine.kind, call_id, client_id, retry_count, None, body)

    def send(self, *call, **header):
        self.socket.sendall(self.frame(*call, **header))

    def replies(self, count):
        replies = []
        while len(replies) < count:
            data = self.socket.recv(1 << 20)
            assert data, "the server hung up"
            replies += self.session.receive(data)
        return replies

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.socket.close()
