"""Invocations: what the client sends, and how the server routes and answers it."""

import json
import sys

import pytest

from ripstop import rpc
from ripstop.rpc import writable as w
from ripstop.rpc.serialization.fingerprints import protocol_fingerprint
from ripstop.rpc.writable.engine import WRITABLE
from ripstop.rpc.writable.invocation import Invocation
from ripstop.rpc.writable.versioned import method_fingerprints
from tests.support.peer_protocols import ECHOES, Adder, Calc, Service, serve
from tests.support.peers import outside_data


class Demo(w.VersionedProtocol, name="demo.Calc", version=1):
    @rpc.method
    def add(self, a: int, b: int) -> int: ...
    @rpc.method
    def echo(self, value: str | None) -> str | None: ...
    @rpc.method
    def ints(self, values: list[int]) -> list[int]: ...
    @rpc.method
    def text(self, value: w.Text) -> w.Text: ...
    @rpc.method
    def nop(self) -> None: ...


def stub(protocol, attribute):
    return WRITABLE.stub(next(m for m in protocol.spec.methods if m.attribute == attribute))


def decode(body):
    dispatcher = WRITABLE.dispatcher()
    dispatcher.add(Calc.spec, Service())
    return dispatcher.decode(body, rpc.Caller(user="alice", protocol="peer.Calc"))


@pytest.fixture(scope="module")
def server():
    with serve() as server:
        yield server


@pytest.fixture
def calc(server):
    with rpc.get_proxy(Calc, server.address) as calc:
        yield calc


@pytest.mark.parametrize("name", ECHOES)
def test_each_overload_is_found_by_its_parameter_classes(calc, name):
    for value in ECHOES[name][1]:
        operation, _ = decode(stub(Calc, f"echo_{name}").encode([value]))
        assert operation.method.attribute == f"echo_{name}"
        assert getattr(calc, f"echo_{name}")(value) == value


async def test_futures_and_asyncio(calc):
    assert await calc.add.aio(2, 3) == 5
    assert calc.nothing.future().result(30) is None


def test_the_invocation():
    invocation = Invocation.read(w.DataInput(stub(Demo, "add").encode([2, 3])))
    assert invocation == Invocation("demo.Calc", "add", 1, 0x971C85C0 - 2**32, 2)


def test_an_inherited_method_goes_under_its_declaring_protocol(server):
    assert stub(Calc, "add").encode([2, 3]) == stub(Adder, "add").encode([2, 3])
    with rpc.get_proxy(Adder, server.address) as adder:
        assert adder.add(2, 3) == 5


def test_protocols_with_one_base_keep_their_own_handlers():
    class Modular(Adder, name="peer.Modular"):
        pass

    class ModularService:
        def add(self, a, b):
            return (a + b) % 4

    builder = rpc.ServerBuilder().add(Calc, Service()).add(Modular, ModularService())
    with (
        builder.listen("127.0.0.1:0").build() as server,
        rpc.get_proxy(Calc, server.address) as calc,
        rpc.get_proxy(Modular, server.address) as modular,
    ):
        assert (calc.add(2, 3), modular.add(2, 3)) == (5, 1)


def test_version_methods_are_exempt_from_the_version_check(server):
    class Newer(w.VersionedProtocol, name="peer.Calc", version=3):
        @rpc.method
        def whoami(self) -> str: ...

    with rpc.get_proxy(Newer, server.address) as newer:
        with pytest.raises(rpc.VersionMismatchError, match=r"client = 3, server = 2"):
            newer.whoami()
        assert newer.get_protocol_version("peer.Calc", 3) == 2


def test_the_signature_lists_methods_only_if_they_differ(calc):
    methods = method_fingerprints(Calc.spec)
    assert calc.get_protocol_signature("peer.Calc", 2, 0) == w.ProtocolSignature(2, methods)
    same = protocol_fingerprint(methods)
    assert calc.get_protocol_signature("peer.Calc", 2, same) == w.ProtocolSignature(2, None)


def test_a_class_name_from_the_wire_loads_nothing():
    class Module(w.Writable):
        java_class = "this.Zen"
        write = read = lambda *_: None

    class Hostile(w.VersionedProtocol, name="peer.Calc", version=2):
        @rpc.method
        def echo(self, value: Module | w.IntWritable) -> None: ...

    with pytest.raises(rpc.RemoteError, match=r"NoSuchMethodException.*found 'this.Zen'") as caught:
        decode(stub(Hostile, "echo").encode([Module()]))
    assert not caught.value.fatal
    assert "this" not in sys.modules


def test_null_reaches_only_a_parameter_that_allows_it():
    class Careless(w.VersionedProtocol, name="peer.Calc", version=2):
        @rpc.method
        def fail(self, message: str | None) -> None: ...

    with pytest.raises(rpc.RemoteError, match=r"found 'null' where java.lang.String without"):
        decode(stub(Careless, "fail").encode([None]))


def test_an_unreadable_invocation_is_fatal():
    body = stub(Calc, "add").encode([2, 3])
    for broken in *(body[:size] for size in range(len(body))), body + b"\0":
        with pytest.raises(rpc.RpcServerError) as caught:
            decode(broken)
        assert caught.value.code == rpc.ErrorCode.FATAL_DESERIALIZING_REQUEST


def test_another_engine_version_is_refused():
    with pytest.raises(rpc.RpcServerError, match="version 1 of the Writable engine"):
        decode(bytes(Invocation("peer.Calc", "nothing", 2, 0, 0, engine_version=1)))


def test_a_result_of_another_class_is_named():
    with pytest.raises(rpc.ProtocolError, match=r"demo.Calc.add: found 'long' where int"):
        stub(Demo, "add").decode(b"\0\4long" + bytes(8))


def test_two_methods_with_one_signature_are_refused():
    class Twice(w.VersionedProtocol, name="a.B"):
        @rpc.method(name="add")
        def add(self, a: int) -> int: ...
        @rpc.method(name="add")
        def fail(self, a: int) -> str: ...

    with pytest.raises(TypeError, match=r"declares add\(int\) twice"):
        WRITABLE.dispatcher().add(Twice.spec, Service())


@pytest.mark.parametrize("path", outside_data("wire/hadoop-captures.json"))
def test_sends_what_a_recorded_java_client_sent(path):
    captures = {capture["name"]: capture for capture in json.loads(path.read_text())["captures"]}
    chunks = captures["writable_types"]["stream"]
    sent = [bytes.fromhex(chunk["hex"]) for chunk in chunks if chunk["from"] == "client"]
    calls = [
        ("echo", ["a\0😀"]),
        ("echo", [None]),
        ("ints", [[1, 2]]),
        ("text", ["hi"]),
        ("nop", []),
        ("get_protocol_signature", ["demo.Calc", 1, 0]),
    ]
    for frame, (attribute, arguments) in zip(sent, calls, strict=True):
        assert frame.endswith(stub(Demo, attribute).encode(arguments))
