"""Our two ends against recordings of Java's."""

import json

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.text_format import Parse

from ripstop import rpc
from ripstop.rpc.transport import headers
from ripstop.rpc.transport.client_session import ClientSession
from ripstop.rpc.transport.frames import FrameDecoder, read_part
from ripstop.rpc.transport.headers_pb2 import RequestHeader, ResponseHeader
from tests.support.peers import outside_data
from tests.support.rpc_demo import connect, read_to_end

pytestmark = pytest.mark.parametrize("path", outside_data("wire/hadoop-captures.json"))

FILE = """
name: "groups.proto" package: "groups"
options { java_package: "org.apache.hadoop.tools.proto"
          java_outer_classname: "GetUserMappingsProtocolProtos" }
message_type { name: "GetGroupsForUserRequestProto"
               field { name: "user" number: 1 label: LABEL_REQUIRED type: TYPE_STRING } }
message_type { name: "GetGroupsForUserResponseProto"
               field { name: "groups" number: 1 label: LABEL_REPEATED type: TYPE_STRING } }
service { name: "Groups" method { name: "getGroupsForUser"
    input_type: "GetGroupsForUserRequestProto" output_type: "GetGroupsForUserResponseProto" } }
"""
POOL = DescriptorPool()
POOL.Add(Parse(FILE, FileDescriptorProto()))
NAME = "org.apache.hadoop.tools.GetUserMappingsProtocol"


class Groups(
    rpc.protocol_from_service(POOL.FindServiceByName("groups.Groups")),
    name=NAME,
    java_interface="org.apache.hadoop.tools.protocolPB.GetUserMappingsProtocolPB",
):
    pass


[METHOD] = Groups.spec.methods


class GroupsService:
    def getGroupsForUser(self, request):
        if request.user == "fail":
            raise rpc.RemoteError("no such user", java_class="java.io.FileNotFoundException")
        return METHOD.result(groups=[request.user])


def recording(path, name):
    [capture] = [each for each in json.loads(path.read_text())["captures"] if each["name"] == name]
    return [
        b"".join(bytes.fromhex(part["hex"]) for part in capture["stream"] if part["from"] == side)
        for side in ("client", "server")
    ]


@pytest.fixture
def replay(start):
    server = start(rpc.ServerBuilder().add(Groups, GroupsService()).listen("127.0.0.1:0"))

    def replay(sent, *, read=None):
        with connect(server.address) as sock:
            sock.sendall(sent)
            if read is None:
                return read_to_end(sock)
            return read(sock.makefile("rb"))

    return replay


@pytest.mark.parametrize(
    "name", ["simple_call", "ping", "caller_context", "meta_signature", "sasl_fallback_simple"]
)
def test_our_server_answers_with_javas_bytes(path, name, replay):
    sent, answer = recording(path, name)
    assert replay(sent, read=lambda stream: stream.read(len(answer))) == answer


@pytest.mark.parametrize(
    "name",
    [
        "wrong_version_10",
        "wrong_version_8",
        "http_get",
        "call_before_context",
        "frame_too_long",
        "missing_rpc_op",
    ],
)
def test_our_server_hangs_up_with_javas_bytes(path, name, replay):
    sent, answer = recording(path, name)
    assert replay(sent) == answer


@pytest.mark.parametrize(
    "name",
    [
        "remote_exception",
        "unknown_method",
        "unknown_protocol",
        "protocol_version_mismatch",
        "bad_request_body",
    ],
)
def test_our_servers_errors_are_javas_without_the_stack_trace(path, name, replay):
    sent, answer = recording(path, name)
    expected, _ = read_part(ResponseHeader, answer, 4)
    expected.error_message = expected.error_message.partition("\n")[0]
    frame = replay(sent, read=lambda s: s.read(int.from_bytes(s.read(4))))
    assert read_part(ResponseHeader, frame) == (expected, len(frame))


def client_for(sent):
    frames = FrameDecoder().feed(sent[headers.PREAMBLE_SIZE :])
    call, _ = read_part(RequestHeader, frames[1])
    handshake = rpc.SimpleUser("alice").handshake(rpc.Address(), NAME)
    return ClientSession(handshake, NAME, call.client_id), call.call_id


@pytest.mark.parametrize(
    ("name", "user", "pings"), [("simple_call", "bob", 0), ("ping", "slow", 2)]
)
def test_our_client_sends_javas_bytes_and_reads_its_reply(path, name, user, pings):
    sent, answer = recording(path, name)
    session, call_id = client_for(sent)
    engine = Groups.spec.engine
    body = engine.stub(METHOD).encode([METHOD.parameters[0](user=user)])
    call = headers.call_request(engine.kind, call_id, session.client_id, 0, None, body)
    assert session.handshake_output() + call + session.ping() * pings == sent
    [(answered, reply)] = session.receive(answer)
    assert (answered, engine.stub(METHOD).decode(reply).groups) == (call_id, [user])


def test_our_client_sets_javas_stack_trace_apart(path):
    sent, answer = recording(path, "remote_exception")
    [(_, error)] = client_for(sent)[0].receive(answer)
    assert str(error) == "java.io.FileNotFoundException: no such user"
    assert error.remote_trace == "\tat demo.Service.lookup(Service.java:7)\n"
