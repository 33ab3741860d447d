"""The local socket: who may call, what a request may be, and where the socket lies."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from ripstop.agent.local import server
from ripstop.agent.local.call import MAX_REQUEST, AgentDown, AgentError, ShortPath, call
from ripstop.agent.local.resolv_conf import host_resolv_conf
from ripstop.daemons.agent import AgentOptions
from ripstop.daemons.defaults import DEFAULT_DATA
from ripstop.host.settings import DataplaneSettings
from tests.support.controller import eventually


async def echo(request):
    return request.body


async def broken(_):
    raise KeyError


@pytest.fixture
async def path(tmp_path):
    path = tmp_path / ("long" * 40) / "agent.sock"
    with server.listening(path) as listener:
        serving = asyncio.create_task(server.serve(listener, {"echo": echo, "broken": broken}))
        yield str(path)
        serving.cancel()
        await asyncio.wait([serving])


def send_raw(path, data, fds=()):
    with socket.socket(socket.AF_UNIX) as connection, ShortPath(path) as address:
        connection.settimeout(30)
        connection.connect(address)
        socket.send_fds(connection, [data], fds)
        return connection.recv(1000)


async def test_the_largest_request_passes_and_a_failing_verb_does_no_harm(path):
    with pytest.raises(AgentError, match="its log says why"):
        await asyncio.to_thread(call, path, "broken", b"")
    body = os.urandom(MAX_REQUEST)
    assert await asyncio.to_thread(call, path, "echo", body) == body


@pytest.mark.parametrize(
    ("data", "fds", "said"),
    [
        (b"GET / HTTP/1.1\r\n", 0, b"no ripstop1 request"),
        (b"x" * 100, 0, b"no ripstop1 request"),
        (b"ripstop1 echo 99999999\n", 0, b"larger than"),
        (b"ripstop1 dance 0\n", 0, b"does not know the verb"),
        (b"ripstop1 echo 5\nab", 1, b"did not arrive whole"),
        (b"ripstop1 echo 0\n", 3, b"not a network namespace"),
    ],
)
async def test_a_bad_request_is_refused_and_no_descriptor_is_kept(
    path, monkeypatch, tmp_path, data, fds, said
):
    if b"whole" in said:
        monkeypatch.setattr(server, "TRANSFER_SECONDS", 0.2)
    with (tmp_path / "passed").open("w") as file:
        assert said in await asyncio.to_thread(send_raw, path, data, [file.fileno()] * fds)
    assert tmp_path / "passed" not in [fd.resolve() for fd in Path("/proc/self/fd").iterdir()]


async def test_another_user_is_refused_whatever_the_files_mode(path):
    assert Path(path).stat().st_mode & 0o777 == 0o600
    Path(path).chmod(0o666)
    Path(path).parent.chmod(0o755)
    script = (
        "import os, socket; os.setuid(65534); s = socket.socket(socket.AF_UNIX);"
        "s.connect('agent.sock'); s.send(b'ripstop1 echo 0\\n'); print(s.recv(100))"
    )
    done = await asyncio.to_thread(
        subprocess.run, [sys.executable, "-c", script], cwd=Path(path).parent, capture_output=True
    )
    if done.returncode:
        pytest.skip("cannot become another user here")
    assert b"only root and the agent's own user" in done.stdout


async def test_a_stop_just_as_a_caller_connects_logs_no_trace(tmp_path):
    path, failures = tmp_path / "agent.sock", []
    asyncio.get_running_loop().set_exception_handler(lambda _, details: failures.append(details))
    with server.listening(path) as listener, socket.socket(socket.AF_UNIX) as caller:
        serving = asyncio.create_task(server.serve(listener, {}))
        await asyncio.sleep(0)
        with ShortPath(str(path)) as address:
            caller.connect(address)
        asyncio.get_running_loop().call_soon(serving.cancel)
        await asyncio.wait([serving])
    assert serving.cancelled() and not failures


def test_a_stale_socket_is_replaced_but_not_a_live_one_nor_a_file(tmp_path):
    path = tmp_path / "agent.sock"
    with socket.socket(socket.AF_UNIX) as stale, ShortPath(str(path)) as address:
        stale.bind(address)
    with pytest.raises(AgentDown):
        call(str(path), "echo", b"")
    with server.listening(path):
        with pytest.raises(server.SocketError, match="another agent"), server.listening(path):
            pass
        assert path.is_socket()
    path.write_text("mine")
    with pytest.raises(server.SocketError), server.listening(path):
        pass
    assert path.read_text() == "mine"


def test_only_the_usual_data_folder_has_its_socket_in_run(tmp_path):
    assert AgentOptions(DEFAULT_DATA, "a", DataplaneSettings()).socket_path.parts[1] == "run"
    assert AgentOptions(tmp_path, "a", DataplaneSettings()).socket_path.parent == tmp_path


def test_the_client_attaches_and_detaches(host):
    workload = {"id": "one", "runtime": "test", "namespace": "default", "name": "web"}
    lease = host.client.attach(host.new_namespace().fd, workload, interface="net1", mtu=1300)
    (claim,) = host.claims()
    assert (claim.addresses, lease.mtu) == (lease.addresses, 1300)
    eventually(lambda: [one.status for one in host.admin.status().nodes[0].endpoints] == ["up"])
    host.client.detach("one")
    assert (host.links(), host.stored()) == ([], [])


@pytest.mark.parametrize(
    "body", [[], {}, {"workload": 1}, {"workload": {"id": 1}}, {"workload": {"id": "a", "x": 1}}]
)
def test_a_malformed_attach_is_refused_in_words(host, body):
    with pytest.raises(AgentError, match=r"request|workload"):
        call(str(host.socket), "attach", json.dumps(body).encode(), host.new_namespace().fd)


def test_resolvers_on_loopback_give_way_to_those_behind_them(tmp_path):
    stub, real = tmp_path / "stub", tmp_path / "real"
    stub.write_text("nameserver 127.0.0.53\nnameserver ::1\nnameserver fe80::1%eth0\n")
    real.write_text("# nameserver 192.0.2.9\r\nnameserver 192.0.2.53\r\nsearch a.test b.test\r\n")
    found = host_resolv_conf((tmp_path / "absent", stub, real))
    assert found == (("192.0.2.53",), ("a.test", "b.test"))
    assert host_resolv_conf((stub,)) == ((), ())
