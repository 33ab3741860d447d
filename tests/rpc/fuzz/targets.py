"""What the fuzzer feeds: each target takes any bytes, and may raise nothing.

Each also has seeds, sound inputs from which a fuzzer reaches the deep branches quickly.
"""

from collections.abc import Callable
from contextlib import suppress
from itertools import cycle
from typing import NamedTuple
from unittest import mock

from google.protobuf.wrappers_pb2 import StringValue

from ripstop import rpc
from ripstop.rpc.security import (
    AccessList,
    Protection,
    ServerSecurity,
    Token,
    TokenAuth,
    TokenIssuer,
    digest,
)
from ripstop.rpc.security.digest_wrappers import IntegrityWrapper, PrivacyWrapper
from ripstop.rpc.security.token_file_pb2 import StoredToken, TokenEntry, TokenFile
from ripstop.rpc.security.tokens import parse_token_file
from ripstop.rpc.server.router import make_dispatchers
from ripstop.rpc.transport.client_session import ClientSession
from ripstop.rpc.transport.frames import (
    FrameDecoder,
    FrameLengthError,
    delimited,
    frame,
    pack_length,
)
from ripstop.rpc.transport.headers_pb2 import RequestHeader, ResponseHeader
from ripstop.rpc.transport.server_session import CloseConnection, ServerSession
from ripstop.rpc.writable import DataOutput, ProtocolSignature
from ripstop.rpc.writable.invocation import Signature
from tests.support.peer_protocols import ECHOES, Calc, Echo, Service
from tests.support.sasl import ADDRESS

LIMIT = 4096
LEVELS = tuple(Protection)
ISSUER = TokenIssuer(bytes(16), clock=lambda: 0)
with mock.patch("secrets.randbits", return_value=1):
    TOKEN = ISSUER.issue("alice")
SECURITY = ServerSecurity(
    simple=True,
    tokens=ISSUER,
    protection=LEVELS,
    acls={"*": AccessList("alice", groups="staff")},
    groups=lambda user: (),
)
CREDENTIALS = [
    rpc.SimpleUser("alice"),
    *(TokenAuth(TOKEN, protection=level) for level in LEVELS),
]
CALLER = rpc.Caller(user="alice", protocol=Calc.spec.name)
DISPATCHERS = make_dispatchers([(Echo.spec, Service()), (Calc.spec, Service())])
METHODS = {method.attribute: method for method in (*Echo.spec.methods, *Calc.spec.methods)}
SIGNATURES = [Signature.of(method) for method in Calc.spec.methods]
SAMPLES = [
    (METHODS[f"echo_{name}"], value)
    for name, (_, values) in ECHOES.items()
    for value in values
    if len(str(value)) < 1000
]


class Target(NamedTuple):
    run: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]


def fixed_nonces():
    """So that a recorded handshake stays valid, and the fuzzer gets past it."""
    return mock.patch.object(digest, "_nonce", lambda: "nonce")


def pick(choices, data):
    """The first byte makes a choice, and the rest is the input."""
    return choices[data[0] % len(choices) if data else 0], data[1:]


def pieces(data):
    sizes = cycle([1, 2, 3, 50, 7, 200])
    while data:
        size = next(sizes)
        yield data[:size]
        data = data[size:]


def frames(data):
    """How a stream is cut makes no difference, and little more than a frame is ever held."""

    def decode(chunks):
        decoder, found = FrameDecoder(LIMIT), []
        try:
            for chunk in chunks:
                found += decoder.feed(chunk)
                assert decoder.buffered < LIMIT + 4
        except FrameLengthError as error:
            return error.length
        return found

    assert decode([data]) == decode(pieces(data))


def new_server():
    return ServerSession(SECURITY, rpc.Peer("127.0.0.1", 1), limit=LIMIT)


def new_client(credentials):
    return ClientSession(credentials.handshake(ADDRESS, "a.B"), "a.B", bytes(16), limit=LIMIT)


def open_pair(credentials):
    """An established client and server, and all that each has sent."""
    client, server = new_client(credentials), new_server()
    sent = answered = b""
    while server.caller is None:
        server.receive(output := client.handshake_output())
        client.receive(answer := server.handshake_output())
        sent, answered = sent + output, answered + answer
    return client, server, sent, answered


def feed_server(server, data):
    try:
        for piece in pieces(data):
            for header, _, body in server.receive(piece):
                assert server.caller is not None
                if header.kind in DISPATCHERS:
                    with suppress(rpc.RemoteError):
                        DISPATCHERS[header.kind].decode(body, server.caller)
            server.handshake_output()
    except CloseConnection as closing:
        server.seal(closing.last_response)


def feed_client(client, data):
    with suppress(rpc.RpcError):
        for piece in pieces(data):
            client.receive(piece)
            client.handshake_output()


def server_stream(data):
    with fixed_nonces():
        feed_server(new_server(), data)


def client_stream(data):
    credentials, data = pick(CREDENTIALS, data)
    with fixed_nonces():
        feed_client(new_client(credentials), data)


def wrapped_stream(data):
    """Bad frames from a peer that has authenticated, and wraps them properly."""
    client, server, _, _ = open_pair(TokenAuth(TOKEN, protection="integrity"))
    feed_client(client, server.seal(data))
    feed_server(server, client.seal(data))


def request(attribute, *arguments):
    method = METHODS[attribute]
    engine = method.declared_by.spec.engine
    header = RequestHeader(kind=engine.kind, operation=0, call_id=1, client_id=bytes(16))
    content = delimited(header.SerializeToString()) + engine.stub(method).encode(arguments)
    return pack_length(len(content)) + content


def requests():
    return request("echo", StringValue(value="x")) + request("add", 1, 2)


def responses():
    failure = ResponseHeader(call_id=2, status="ERROR", exception_class="a.B", error_code=1)
    return frame(ResponseHeader(call_id=1, status="SUCCESS"), StringValue()) + frame(failure)


def conversations():
    with fixed_nonces():
        for credentials in CREDENTIALS:
            client, server, sent, answered = open_pair(credentials)
            yield (
                sent + client.seal(client.ping() + requests()),
                answered + server.seal(responses()),
            )


def digest_pair():
    client = digest.DigestClient(TOKEN.identifier, TOKEN.password, "/default", LEVELS[::-1])
    server = digest.DigestServer(lambda identifier: ISSUER.verify(identifier).password, LEVELS)
    return client, server, server.step(b"")


def digest_message(data):
    """As a challenge, a response and a proof; and as a protected token, which never passes."""
    with fixed_nonces():
        client, server, challenge = digest_pair()
        with suppress(rpc.RpcError):
            server.step(data)
        with suppress(rpc.RpcError):
            client.step(data)
        client = digest_pair()[0]
        client.step(challenge)
        with suppress(rpc.RpcError):
            client.step(data)
    key = bytes(16), "server", LIMIT
    for wrapper in (
        IntegrityWrapper(*key),
        PrivacyWrapper(*key, "3des"),
        PrivacyWrapper(*key, "rc4"),
    ):
        with suppress(rpc.AuthenticationError):
            raise AssertionError(f"accepted {wrapper.unwrap(data)!r}")


def digest_seeds():
    with fixed_nonces():
        client, server, challenge = digest_pair()
        response = client.step(challenge)
        return [challenge, response, server.step(response)]


def writable_request(data):
    with suppress(rpc.RemoteError):
        DISPATCHERS[Calc.spec.engine.kind].decode(data, CALLER)


def writable_result(data):
    """Whatever can be read can be written again, and then reads the same."""
    signature, data = pick(SIGNATURES, data)
    try:
        value = signature.decode_result(data)
    except ValueError:
        return
    encoded = signature.encode_result(value)
    assert signature.encode_result(signature.decode_result(encoded)) == encoded


def result_seeds():
    samples = [*SAMPLES, (METHODS["get_protocol_signature"], ProtocolSignature(1, (2, 3)))]
    return [
        bytes([Calc.spec.methods.index(method)]) + Signature.of(method).encode_result(value)
        for method, value in samples
    ]


def token_file(data):
    with suppress(ValueError):
        parse_token_file(data)
    with suppress(ValueError):
        Token.from_url_string(data.decode("latin-1"))
    with suppress(rpc.InvalidTokenError):
        ISSUER.verify(data)


def token_seeds():
    TOKEN.write(out := DataOutput())
    stored = StoredToken(identifier=b"i", password=b"p", kind=b"k", service=b"s")
    entries = TokenFile(entries=[TokenEntry(alias=b"a", token=stored)])
    return [
        b"HDTS\0\1\0" + bytes(out) + b"\0",
        b"HDTS\1" + delimited(entries.SerializeToString()),
        TOKEN.to_url_string().encode(),
        TOKEN.identifier,
    ]


TARGETS = {
    "frames": Target(frames, lambda: [requests()]),
    "server": Target(server_stream, lambda: [sent for sent, _ in conversations()]),
    "client": Target(
        client_stream,
        lambda: [bytes([number]) + both[1] for number, both in enumerate(conversations())],
    ),
    "wrapped": Target(wrapped_stream, lambda: [requests(), responses()]),
    "digest": Target(digest_message, digest_seeds),
    "writable-request": Target(
        writable_request,
        lambda: [Calc.spec.engine.stub(method).encode([value]) for method, value in SAMPLES],
    ),
    "writable-result": Target(writable_result, result_seeds),
    "tokens": Target(token_file, token_seeds),
}
