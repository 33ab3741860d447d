"""`ripstop rpc call`, against servers of our own. tests/hadoop/real has the Java ones."""

import json
import socket
import ssl

import pytest
from click.testing import CliRunner

from ripstop import rpc
from ripstop.cli.main import cli
from ripstop.hadoop import NodeId, ResourceTrackerService
from ripstop.hadoop.dynamic.proto_files import load_services
from tests.support.hadoop import site_xml
from tests.support.self_signed import self_signed

TEXT_PROTO = """\
syntax = "proto2";
message Text { required string text = 1; optional int64 repeat_count = 2; }
"""
ECHO_PROTO = """\
syntax = "proto2";
import "text.proto";
service Echo { rpc echo(Text) returns (Text); }
service Shout { rpc echo(Text) returns (Text); }
"""
ECHO = "example.Echo echo --proto echo.proto -I imports"


class Echo:
    def echo(self, request):
        if request.text == "fail":
            raise rpc.RemoteError("no \x1b[2J luck", java_class="example.Unlucky")
        if request.text == "latin-1":
            return b"\x0a\x02n\xe9"
        request.text += f", {rpc.current_caller().user}"
        return request


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rpc")
    (folder / "imports").mkdir()
    (folder / "imports/text.proto").write_text(TEXT_PROTO)
    (folder / "echo.proto").write_text(ECHO_PROTO)
    (folder / "broken.proto").write_text('syntax = "proto2";\nmessage {')
    (folder / "notes.txt").write_text("not a descriptor set")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    [service, _] = load_services(folder / "echo.proto", [folder / "imports"])
    tracker = ResourceTrackerService()
    builder = tracker.add_to(rpc.ServerBuilder()).listen("127.0.0.1:0")
    builder.listen(f"unix:{folder}/rpc.sock")
    builder.add(rpc.protocol_from_service(service, name="example.Echo"), Echo())
    with builder.build() as server:
        server.tracker = tracker
        yield server


@pytest.fixture
def call(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    monkeypatch.setenv("HADOOP_USER_NAME", "alice")
    return lambda words, *rest, **options: CliRunner().invoke(
        cli, ["rpc", "call", *words.split(), *rest], catch_exceptions=False, **options
    )


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def test_a_users_own_protocol(call, server):
    result = call(f"{server.address} {ECHO} --json", '{"text": "hello", "repeatCount": 2}')
    assert result.exit_code == 0
    assert json.loads(result.stdout) == {"text": "hello, alice", "repeat_count": "2"}


def test_a_reply_that_is_not_utf8_is_still_printed(call, server):
    result = call(f"{server.address} {ECHO}", '{"text": "latin-1"}')
    assert "n" in json.loads(result.stdout)["text"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_standard_input_and_a_unix_socket(call, server, encoding):
    request = '{"node_id": {"host": "né"}}\r\n'.encode(encoding)
    result = call("unix:rpc.sock tracker registerNodeManager -", input=request)
    assert json.loads(result.stdout)["node_action"] == "NORMAL"
    assert NodeId("né") in server.tracker.nodes


def test_the_configured_servers_fail_over(call, server, closed_port, tmp_path):
    settings = {
        "yarn.resourcemanager.ha.rm-ids": "a,b",
        "yarn.resourcemanager.resource-tracker.address.a": closed_port,
        "yarn.resourcemanager.resource-tracker.address.b": server.address,
    }
    (tmp_path / "yarn-site.xml").write_text(site_xml(settings))
    result = call(
        "-D yarn.resourcemanager.ha.enabled=true conf "
        "org.apache.hadoop.yarn.server.api.ResourceTrackerPB nodeHeartbeat",
        '{"node_status": {"node_id": {"host": "stranger"}}}',
    )
    assert json.loads(result.stdout)["node_action"] == "RESYNC"


def test_a_users_own_protocol_passes_over_a_frozen_server(call, server, monkeypatch):
    monkeypatch.setattr("ripstop.hadoop.proxy.HEDGE_AFTER", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        settings = {
            "ha.enabled": "true",
            "ha.rm-ids": "a,b",
            "admin.address.a": rpc.Address(*frozen.getsockname()),
            "admin.address.b": server.address,
        }
        overrides = " ".join(f"-D yarn.resourcemanager.{k}={v}" for k, v in settings.items())
        result = call(f"conf {ECHO} --service yarn-admin {overrides}", '{"text": "hi"}')
    assert json.loads(result.stdout) == {"text": "hi, alice"}


def test_a_failed_call_exits_with_1(call, server, closed_port):
    results = {
        r"example.Unlucky: no \x1b[2J luck": call(f"{server.address} {ECHO}", '{"text": "fail"}'),
        "VersionMismatch": call(f"{server.address} {ECHO} --protocol-version 2", '{"text": ""}'),
        closed_port: call(f"{closed_port} yarn getClusterNodes"),
    }
    for message, result in results.items():
        assert (result.exit_code, result.stdout) == (1, "")
        assert message in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("AT hive getTable", "not one of the built-in protocols (ha, hdfs, tracker, yarn)"),
        ("AT yarn get_applications", "did you mean getApplications?"),
        ("AT hdfs delete", "getFileInfo, getListing"),
        ("AT hdfs getFileInfo {", "not JSON: Expecting property name"),
        ("AT hdfs getFileInfo []", "must be a JSON object"),
        ("AT hdfs getFileInfo", "lacks the required src"),
        ('AT hdfs getFileInfo {"path":"/"}', "['src']"),
        ('AT hdfs getFileInfo {"src":"/","src":"/a"}', "'src' appears twice"),
        ('AT yarn getApplications {"application_states":["BUSY"]}', "BUSY"),
        ("AT yarn getApplications --protocol-version 2", "at version 1 only"),
        ("AT yarn getApplications -D novalue", "is not KEY=VALUE"),
        ("AT yarn getApplications --timeout nan", "timeout must be a positive number"),
        ("AT yarn getApplications --principal alice", "login would go unused"),
        ("host:port yarn getApplications", "is not an address"),
        ('conf hdfs getFileInfo {"src":"/"}', "holds no site file"),
        (f'conf {ECHO} {{"text":""}}', "no address for this protocol"),
        (f'AT {ECHO} {{"text":""}} -D hadoop.security.authentication=kerberos', "--server-princ"),
        ("AT x.Y echo --proto echo.proto -I imports", "Echo and Shout all have echo"),
        ("AT x.Y echo --proto echo.proto", "imports text.proto, which cannot be found; name each"),
        ("AT x.Y echo --proto broken.proto", "broken.proto:2:9"),
        ("AT x.Y echo --proto imports/text.proto", "declares no service"),
        ("AT x.Y echo --proto notes.txt", "--descriptor_set_out"),
    ],
)
def test_bad_input_exits_with_2(call, closed_port, words, message):
    result = call(words.replace("AT", closed_port))
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--tls-ca hub --tls-name hub --tls-cert node", 0, "hi, alice"),
        ("--tls-ca hub --tls-name hub --tls-cert node --tls-key node", 0, "hi, alice"),
        ("--tls-ca hub --tls-cert node", 1, "certificate"),
        ("--tls-ca node --tls-name hub --tls-cert node", 1, "certificate"),
        ("", 1, "requires TLS"),
        ("--tls-ca notes.txt", 2, "notes.txt holds no certificate"),
        ("--tls-ca hub --tls-cert node --tls-key hub", 2, "hub holds no key"),
        ("--tls-cert node", 2, "--tls-ca"),
        ("--tls-ca hub --tls-key node", 2, "--tls-cert"),
    ],
)
def test_tls(call, folder, options, status, words):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(self_signed(folder, "hub"))
    context.load_verify_locations(self_signed(folder, "node"))
    context.verify_mode = ssl.CERT_REQUIRED
    [service, _] = load_services(folder / "echo.proto", [folder / "imports"])
    builder = rpc.ServerBuilder().listen("127.0.0.1:0", tls=context)
    builder.add(rpc.protocol_from_service(service, name="example.Echo"), Echo())
    with builder.build() as server:
        result = call(f"{server.address} {ECHO} {options}", '{"text": "hi"}')
    assert result.exit_code == status
    assert words in result.output
