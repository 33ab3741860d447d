"""`ripstop run` with real processes."""

import os
import pty
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from ripstop.cli.main import cli
from ripstop.integrations.run.ports import published_port, socket_on
from ripstop.kernel.netns import NetNamespace
from ripstop.lab.daemon import RIPSTOP
from tests.support.controller import eventually
from tests.support.documents import manifest
from tests.support.processes import descendants
from tests.support.runtime_host import HOST_ADDRESS, OUTSIDE_ADDRESS

ECHO = """
import socket
s = socket.socket(type=socket.SOCK_DGRAM); s.bind(("", 80)); print(flush=True)
print(s.recv(100).decode())
"""


def start(host, *arguments, wrapper=(), **options):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **options}
    with host.namespace.entered():
        command = [*wrapper, *RIPSTOP, "run", f"--socket={host.socket}", *arguments]
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def test_a_published_port_obeys_the_policy_and_is_free_again_at_once(host):
    source = {"nets": [f"{OUTSIDE_ADDRESS}/32"], "ports": [4001]}
    rule = {
        "action": "Allow",
        "protocol": "UDP",
        "source": source,
        "destination": {"ports": ["in"]},
    }
    host.apply(
        manifest("GlobalNetworkPolicy", "p", {"selector": "app == 'web'", "ingress": [rule]})
    )
    flags = ["-l", "app=web", "-p", "8080:80/udp", "--port=in=80/udp", "--name=web"]
    for _ in range(2):
        process = start(host, *flags, "--", sys.executable, "-c", ECHO)
        assert process.stdout.readline(), process.stderr.read()
        assert host.stored() == ["web"]
        # Held as a half-closed connection would hold it.
        host.enter_context(NetNamespace(f"/proc/{process.pid}/ns/net"))
        for port in (4002, 4001):
            with host.socket_in(host.outside) as sender:
                sender.bind(("", port))
                sender.sendto(str(port).encode(), (HOST_ADDRESS, 8080))
        assert process.communicate(timeout=60)[0] == "4001\n"
    host.until_empty()


def test_it_has_its_own_address_and_resolvers_and_the_commands_status(host):
    before = Path("/etc/resolv.conf").read_text()
    script = "ip -o addr show eth0; cat /etc/resolv.conf; grep SigIgn /proc/self/status; exit 7"
    process = start(host, "--ip=10.146.3.3", "sh", "-c", script)
    output = process.communicate(timeout=60)[0]
    assert process.returncode == 7
    assert "10.146.3.3/32" in output
    assert "nameserver 127." not in output
    assert not int(output.split()[-1], 16) & 1 << signal.SIGPIPE - 1
    assert Path("/etc/resolv.conf").read_text() == before


@pytest.mark.parametrize("is_link", [True, False])
def test_its_resolver_stays_when_the_host_replaces_resolv_conf(host, tmp_path, is_link):
    etc = tmp_path / "etc"
    etc.mkdir()
    file = tmp_path / "stub" if is_link else etc / "resolv.conf"
    file.write_text("nameserver 127.0.0.53\n")
    if is_link:
        (etc / "resolv.conf").symlink_to(file)
    own_etc = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"', etc]
    script = "while echo && read _; do until grep 169.254.1.1 /etc/resolv.conf; do :; done; done"
    process = start(host, "sh", "-c", script, wrapper=own_etc)
    for _ in range(2):
        assert process.stdout.readline() == "\n", process.stderr.read()
        assert descendants(process.pid) == []
        (tmp_path / "next").write_text("nameserver 127.0.0.54\n")
        (tmp_path / "next").replace(file)
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "nameserver 169.254.1.1\n"
    process.communicate(timeout=60)
    assert file.read_text() == "nameserver 127.0.0.54\n"


def test_workloads_find_each_other_by_name(host):
    server = start(host, "--name=db", "-n", "shop", "--", sys.executable, "-c", ECHO)
    assert server.stdout.readline(), server.stderr.read()
    script = "import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'hi', ('db', 80))"
    client = start(host, "-n", "shop", "--", sys.executable, "-c", script)
    assert client.communicate(timeout=60)[1] == ""
    assert server.communicate(timeout=60)[0] == "hi\n"


def test_the_terminal_and_signals_are_the_commands_own(host):
    master, terminal = pty.openpty()
    process = start(host, "sh", "-c", "test -t 0 && echo $$ && exec sleep 600", stdin=terminal)
    assert process.stdout.readline() == f"{process.pid}\n"
    process.terminate()
    process.communicate(timeout=60)
    assert process.returncode == -signal.SIGTERM
    host.until_empty()
    os.close(master)
    os.close(terminal)


def test_its_end_is_noticed_across_a_restart_of_the_agent(host):
    early, late = processes = [
        start(host, f"--name={name}", "sh", "-c", "echo; read _") for name in ("early", "late")
    ]
    for process in processes:
        assert process.stdout.readline(), process.stderr.read()
        # Held as a child that outlives it would hold it.
        host.enter_context(NetNamespace(f"/proc/{process.pid}/ns/net"))
    host.agent.kill()
    early.communicate(timeout=60)
    host.start_agent()
    eventually(lambda: host.stored() == ["late"])
    assert len(host.links()) == 1
    late.communicate(timeout=60)
    host.until_empty()


def test_the_environment_is_the_callers_and_sys_shows_its_own_interfaces(host):
    given = {"PATH": os.environ["PATH"], "ODD": "a=b"}
    script = "echo $ODD $LC_CTYPE; ls /sys/class/net; cat /sys/class/net/eth0/address"
    words = start(host, "sh", "-c", script, env=given).communicate(timeout=60)[0].split()
    assert words[0] == "a=b" and "C.UTF-8" not in words
    if subprocess.run(["unshare", "-mn", "mount", "-t", "sysfs", "none", "/sys"]).returncode == 0:
        assert {"eth0", "lo"} <= set(words) and words[-1].startswith("02:")


def test_another_user_keeps_no_privilege(host):
    if Path("/proc/self/setgroups").read_text() == "deny\n":
        pytest.skip("cannot become another user here")
    script = "id -u; id -G; grep CapEff /proc/self/status; cat /etc/resolv.conf >/dev/null"
    process = start(host, "--user=4242:4343", "sh", "-c", script)
    assert process.communicate(timeout=60)[0].split() == ["4242", "4343", "CapEff:", "0" * 16]
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["no-such-program"], 127, "no-such-program"),
        (["-l", "a b=c", "true"], 2, "not a label key"),
        (["--socket=/nowhere/agent.sock", "true"], 2, "no Ripstop agent answers"),
    ],
)
def test_a_failure_says_why_and_leaves_nothing(host, arguments, status, said):
    process = start(host, *arguments)
    assert said in process.communicate(timeout=60)[1]
    assert process.returncode == status
    host.until_empty()


@pytest.mark.parametrize(
    "flag", ["-lapp", "-la=1,b=2", "-p0", "-p1.2.3:80:80", "--port=80", "-uno-one", "-u4294967295"]
)
def test_a_bad_flag_is_refused(flag):
    result = CliRunner().invoke(cli, ["run", "--socket=/nowhere/agent.sock", flag, "true"])
    assert (result.exit_code, "Invalid value" in result.output) == (2, True)


@given(st.ip_addresses(), st.integers(1, 65535), st.integers(1, 65535))
def test_a_published_port_is_read_as_written(address, outer, inner):
    text = f"[{address}]" if address.version == 6 else address
    assert published_port(f"{text}:{outer}:{inner}/UDP") == {
        "protocol": "udp",
        "port": inner,
        "host_port": outer,
        "host_address": str(address),
    }


def test_processes_find_each_other_by_name_under_default_deny(host):
    to_db = [{"action": "Allow", "protocol": "UDP", "destination": {"ports": [80]}}]
    spec = {"selector": "has(shop)", "ingress": to_db, "egress": to_db}
    host.apply(manifest("GlobalNetworkPolicy", "shop", spec))
    flags = ["-l", "shop=", "-n", "shop"]
    for name in ("db", "db.shop"):
        server = start(host, *flags, "--name=db", "--", sys.executable, "-c", ECHO)
        assert server.stdout.readline(), server.stderr.read()
        send = f"import socket; socket.socket(type=2).sendto(b'hello', ('{name}', 80))"
        client = start(host, *flags, "--", sys.executable, "-c", send)
        assert client.communicate(timeout=60) == ("", "")
        assert server.communicate(timeout=60)[0] == "hello\n"


def test_it_does_not_take_the_port_of_a_program_of_the_host(host):
    with host.socket_in(host.namespace, socket.SOCK_STREAM) as server:
        server.bind(("", 2222))
        server.listen()
        process = start(host, "-p", "2222:22", "true")
        assert "cannot publish 2222/tcp" in process.communicate(timeout=60)[1]
        assert (process.returncode, host.stored()) == (2, [])


@pytest.mark.parametrize(
    ("bound", "taken", "free"),
    [
        ("0.0.0.0", ["53/udp", "192.0.2.9:53:1/udp"], ["53", "54:53/udp", "[::]:53:1/udp"]),
        ("127.0.0.53", ["127.0.0.53:53:1/udp"], ["53/udp", "0.0.0.0:53:1/udp"]),
    ],
)
def test_a_port_is_taken_only_where_its_clients_would_be(host, bound, taken, free):
    with host.socket_in(host.namespace) as server, host.namespace.entered():
        server.bind((bound, 53))
        assert [text for text in taken + free if socket_on(published_port(text))] == taken
