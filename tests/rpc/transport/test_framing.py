import contextlib
import itertools

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from hypothesis import given
from hypothesis import strategies as st

from ripstop import rpc
from ripstop.rpc.transport import headers
from ripstop.rpc.transport.client_session import ClientSession
from ripstop.rpc.transport.frames import (
    FrameDecoder,
    delimited,
    find_part,
    frame,
    pack_length,
    part_reader,
    read_part,
)
from ripstop.rpc.transport.header_patterns import HeaderPattern
from ripstop.rpc.transport.headers import ControlId, RpcKind
from ripstop.rpc.transport.headers_pb2 import (
    CallerContext,
    ConnectionContext,
    RequestHeader,
    ResponseHeader,
    SaslMessage,
)
from ripstop.rpc.transport.server_session import CloseConnection, ServerSession

CLIENT_ID = b"0123456789abcdef"
call_ids = st.integers(0, headers.MAX_CALL_ID)


def client():
    return ClientSession(rpc.SimpleUser("ann").handshake(rpc.Address(), "p"), "p", CLIENT_ID)


def server():
    return ServerSession(rpc.SecurityPolicy(), rpc.Peer())


OPENING = client().handshake_output()


def call(call_id=1, body=b"body"):
    return headers.call_request(RpcKind.RPC_PROTOCOL_BUFFER, call_id, CLIENT_ID, 0, None, body)


def pieces(data, sizes):
    sizes, start = itertools.cycle(sizes), 0
    while start < len(data):
        end = start + next(sizes)
        yield data[start:end]
        start = end


cuts = st.lists(st.integers(1, 300), min_size=1)


@given(st.lists(st.binary(max_size=200)), cuts)
def test_frames_survive_any_cutting(frames, sizes):
    decoder = FrameDecoder()
    stream = b"".join(pack_length(len(each)) + each for each in frames)
    assert [each for piece in pieces(stream, sizes) for each in decoder.feed(piece)] == frames
    assert decoder.buffered == 0


@pytest.mark.parametrize("size", [0, 127, 128, 2**14 - 1, 2**14, 2**21 - 1, 2**21])
def test_a_part_is_found_again(size):
    data = b"?" + delimited(bytes(size))
    assert find_part(data, 1) == (len(data) - size, len(data))


@given(call_ids, st.integers(-1, 2**31 - 1), st.binary(max_size=16), st.text(max_size=200))
def test_spliced_headers_are_what_protobuf_would_write(call_id, retries, client_id, context):
    common = {"call_id": call_id, "client_id": client_id, "retry_count": retries}
    caller_context = CallerContext(context=context) if context else None
    request = RequestHeader(kind=1, operation=0, caller_context=caller_context, **common)
    spliced = headers.call_request(RpcKind.RPC_WRITABLE, call_id, client_id, retries, context, b"")
    assert spliced == frame(request)
    response = ResponseHeader(status=0, ipc_version=9, **common)
    assert headers.success_response(request, b"") == frame(response)


@given(st.lists(st.tuples(call_ids, st.binary(max_size=50))), cuts)
def test_two_sessions_joined_in_memory(calls, sizes):
    near, far = client(), server()
    sent = near.handshake_output() + near.ping() + b"".join(call(*each) for each in calls)
    requests = [each for piece in pieces(sent, sizes) for each in far.receive(piece)]
    answer = b"".join(header.success_response(*rest) for header, *rest in requests)
    assert [each for piece in pieces(answer, sizes) for each in near.receive(piece)] == calls
    assert far.caller.user == "ann"


@given(call_ids, st.lists(st.integers(-70, 70)), st.sampled_from([None, "job", "long" * 40]))
def test_neighbouring_calls_keep_their_ids_and_headers(first, steps, context):
    near, far = client(), server()
    far.receive(near.handshake_output())
    for step in steps:
        call_id, retries = (first + step) & headers.MAX_CALL_ID, int(step == 7)
        sent = headers.call_request(2, call_id, CLIENT_ID, retries, context, b"?")
        [(common, found, body)] = far.receive(sent)
        header, _ = read_part(RequestHeader, sent, 4)
        assert (common.of(found), body) == (header, b"?")
        answer = common.success_response(found, b"!")
        assert answer == headers.success_response(header, b"!")
        assert near.receive(answer) == [(call_id, b"!")]


@pytest.mark.parametrize("call_id", [0, 63, 64, 200, 100_000, headers.MAX_CALL_ID])
@pytest.mark.parametrize("kind", [RequestHeader, ResponseHeader])
def test_a_pattern_matches_only_what_parsing_would_agree_with(kind, call_id):
    fields = {"kind": 2, "operation": 0} if kind is RequestHeader else {"status": 0}
    header = kind(call_id=call_id, client_id=CLIENT_ID, **fields)
    usual = delimited(header.SerializeToString())
    assert HeaderPattern.fits(header, usual, len(usual))
    pattern, matched = HeaderPattern(header, usual, len(usual)), 0
    for at, byte in itertools.product(range(len(usual)), range(256)):
        assert pattern.match(usual[:at]) == -1
        changed = usual[:at] + bytes([byte]) + usual[at + 1 :]
        if changed != usual and (found := pattern.match(changed)) >= 0:
            header.call_id = found
            assert read_part(kind, changed) == (header, len(usual))
            matched += 1
    assert matched == (63 if kind is RequestHeader else 127)


def test_a_header_that_gives_its_id_twice_is_no_pattern():
    usual = RequestHeader(kind=2, operation=0, call_id=1, client_id=b"").SerializeToString()
    twice = delimited(usual + b"\x18\x02")
    assert not HeaderPattern.fits(read_part(RequestHeader, twice)[0], twice, len(twice))


def test_a_required_field_is_missed_however_deep_it_lies():
    incomplete = FileDescriptorSet(file=[{"options": {"uninterpreted_option": [{"name": [{}]}]}}])
    with pytest.raises(rpc.ProtocolError, match="missing required fields"):
        part_reader(FileDescriptorSet)(delimited(incomplete.SerializePartialToString()), 0)


def damaged(data):
    edits = st.lists(st.tuples(st.integers(0, len(data) - 1), st.integers(0, 255)), max_size=4)
    return edits.map(lambda pairs: bytes(dict(pairs).get(at, b) for at, b in enumerate(data)))


@given(damaged(OPENING + call()))
def test_damage_makes_a_server_hang_up_at_worst(data):
    with contextlib.suppress(CloseConnection):
        assert len(server().receive(data)) <= 2


REFUSAL = headers.error_response(RequestHeader(call_id=1), rpc.StandbyError("no"), fatal=False)


@given(damaged(REFUSAL))
def test_damage_gives_a_client_an_rpc_error_at_worst(data):
    with contextlib.suppress(rpc.RpcError):
        assert all(str(outcome) for _, outcome in client().receive(data))


def control(call_id, *parts):
    return headers.control_request(call_id, CLIENT_ID, *parts)


def header(**fields):
    return frame(RequestHeader(**{"call_id": 1, "client_id": CLIENT_ID} | fields))


PLAIN, SASL = headers.preamble(sasl=False), headers.preamble(sasl=True)


@pytest.mark.parametrize(
    ("sent", "code", "words"),
    [
        (b"hrpc\x0a\0\0", 14, "client version 10"),
        (b"POST / HTTP/1.1\r\n", 14, "client version 32"),
        (b"hrpc\x09\0\x07", 15, "Unknown auth protocol"),
        (PLAIN + call(), 12, "context not established"),
        (PLAIN + control(ControlId.CONTEXT, ConnectionContext()), 15, "names no user"),
        (PLAIN + control(ControlId.CONTEXT), 13, "Error decoding"),
        (PLAIN + headers.sasl_request(SaslMessage(state=1)), 12, "SASL is not in progress"),
        (SASL + OPENING[7:], 12, "during SASL"),
        (OPENING + OPENING[7:], 12, "already processed"),
        (OPENING + control(-7), 12, "out of band call #-7"),
        (OPENING + header(kind=2), 12, "No rpc op"),
        (OPENING + header(kind=2, operation=1), 12, "does not implement"),
        (OPENING + header(operation=0), 12, "No rpc kind"),
        (OPENING + header(kind=2, operation=0, client_id=bytes(999)), 12, "too long"),
    ],
)
def test_a_wrong_step_gets_a_fatal_answer(sent, code, words):
    with pytest.raises(CloseConnection) as closing:
        server().receive(sent)
    answer, _ = read_part(ResponseHeader, closing.value.last_response, 4)
    assert (answer.error_code, answer.status) == (code, ResponseHeader.FATAL)
    assert words in answer.error_message


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"GET / HTTP/1.1\r\n", b"HTTP/1.1 404 Not Found\r\n"),
        (b"hrpc\x08\0\0", b"\xff" * 8 + b"\0\0\0\x29org.apache.hadoop.ipc.RPC$VersionMismatch"),
    ],
)
def test_other_clients_are_answered_in_their_own_language(sent, answer):
    with pytest.raises(CloseConnection) as closing:
        server().receive(sent)
    assert closing.value.last_response.startswith(answer)


def test_a_request_over_the_limit_is_told_so_when_it_comes_with_the_opening():
    session = ServerSession(rpc.SecurityPolicy(), rpc.Peer(), limit=1000)
    with pytest.raises(CloseConnection) as caught:
        session.receive(OPENING + call(body=bytes(2000)))
    assert b"limit of 1,000" in caught.value.last_response


def test_under_protection_a_bare_error_is_not_believed():
    handshake = rpc.SimpleUser("ann").handshake(rpc.Address(), "p")

    class Transparent:
        max_size = 100
        wrap = unwrap = staticmethod(bytes)

    handshake.wrapper = Transparent()
    forged = headers.error_response(None, rpc.RetriableError("again"), fatal=True)
    with pytest.raises(rpc.ProtocolError, match="unprotected"):
        ClientSession(handshake, "p", CLIENT_ID).receive(forged)
