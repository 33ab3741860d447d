"""A host with a proxy, two applications and a database moves over from ufw, with no YAML."""

import json
import select
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from tests.support.controller import eventually
from tests.support.guests.guest import GATEWAY, OFFICE, STRANGER
from tests.support.guests.operator import status_of
from tests.support.guests.probes import ANSWERED, DROPPED
from tests.support.peers import program

APPLICATIONS, DATABASE = (8001, 8002), 5432
BEFORE = f"""
ssh-keygen -A
systemctl start ssh
systemd-run socat TCP6-LISTEN:80,fork,reuseaddr TCP:127.0.0.1:{APPLICATIONS[0]}
systemd-run socat TCP6-LISTEN:443,fork,reuseaddr TCP:127.0.0.1:{APPLICATIONS[1]}
ufw allow 80,443/tcp
ufw limit from 198.51.100.0/24 to any port 22 proto tcp
ufw allow from 198.51.100.0/24 to any port {DATABASE} proto tcp
ufw deny out 25/tcp
ufw --force enable
"""
BY_HAND = (
    "ripstop protect 80,443/tcp --dry-run",
    f"ripstop allow ssh {DATABASE}/tcp --from 198.51.100.0/24",
    "ripstop limit ssh",
    "ripstop deny 25/tcp --out",
    "ripstop protect 80,443/tcp --yes",
)
IMPORTED = ("ripstop import ufw --apply",)


@contextmanager
def session(guest, folder):
    """Yields a function that runs a command in one SSH session, from the office."""
    key = folder / "key"
    subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    guest.write("/root/.ssh/authorized_keys", (folder / "key.pub").read_text(), 0o600)
    command = [program("ssh"), "-F", "none", "-i", key, "-b", OFFICE]
    for option in ("StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "BatchMode=yes"):
        command += ["-o", option]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*command, f"root@{guest.address}", "bash"], **pipes) as ssh:

        def run(line):
            ssh.stdin.write(f"{line} </dev/null 2>&1; echo status=$?.\n".encode())
            output = b""
            while not (b"status=" in output and output.endswith(b".\n")):
                assert select.select([ssh.stdout], [], [], 180)[0], f"{line}: the session hangs"
                more = ssh.stdout.read(65536)
                assert more, f"{line}: the session has ended"
                output += more
            print(f"# {line}\n{output.decode()}")
            assert output.endswith(b"status=0.\n")
            return output.decode()

        try:
            yield run
        finally:
            ssh.terminate()


def echoes(connection):
    connection.sendall(b"x")
    return connection.recv(1) == b"x"


@pytest.mark.parametrize("commands", [BY_HAND, IMPORTED], ids=["by_hand", "imported"])
def test_the_move_opens_nothing_and_cuts_nothing(guest, tmp_path, commands):
    def connect(port, source):
        return socket.create_connection((guest.address, port), 60, (source, 0))

    guest.listen(*APPLICATIONS, DATABASE)
    guest.run(BEFORE)
    with ExitStack() as stack:
        run = stack.enter_context(session(guest, tmp_path))
        clients = [connect(80, STRANGER), connect(443, STRANGER), connect(DATABASE, OFFICE)]
        assert all(map(echoes, map(stack.enter_context, clients)))
        with ExitStack() as watching:
            closed = [
                watching.enter_context(guest.watch(port, interval=0.1, **how))
                for port in (22, APPLICATIONS[0], DATABASE)
                for how in ({"source": STRANGER}, {"ipv6": True})
            ]
            served = watching.enter_context(
                guest.watch(DATABASE, source=OFFICE, interval=0.5, patience=60)
            )
            outputs = [run(line) for line in (*commands, "ufw disable", "ripstop rules")]
        assert [each.passed for each in closed] == [[]] * len(closed)
        assert not served.lost
        assert all(map(echoes, clients))
        assert "inactive" in run("ufw status")

    assert len(outputs) <= 10
    if commands is BY_HAND:
        closing = {line.split()[1] for line in outputs.pop(0).splitlines() if "(closes)" in line}
        assert closing >= {"tcp/8001", "tcp/8002", "tcp/5432"}
        assert closing.isdisjoint({"tcp/22", "tcp/80", "tcp/443"})
    assert "started ripstop-up" in outputs[0]
    guest.run("systemctl is-enabled ripstop-up; [ -z $(ls -A /etc/ripstop/policies) ]")
    assert status_of(guest)["hosts"][0]["protected"]

    assert guest.probe(443, ipv6=True, patience=30) == ANSWERED
    assert guest.probe(APPLICATIONS[1], source=OFFICE, patience=1) == DROPPED
    with socket.create_server((GATEWAY, 25)), socket.create_server((GATEWAY, 587)):
        guest.run(f"socat /dev/null TCP:{GATEWAY}:587,connect-timeout=30")
        mail = guest.run(f"socat /dev/null TCP:{GATEWAY}:25,connect-timeout=2", check=False)
        assert "timed out" in mail.stderr
    with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP) as ping:
        ping.settimeout(30)
        ping.sendto(bytes.fromhex("0800f7ff00000000"), (guest.address, 0))
        assert ping.recv(99)[20] == 0  # an echo reply
    assert guest.probe(22, source=OFFICE, patience=30) == ANSWERED
    assert DROPPED in (guest.probe(22, source=OFFICE, patience=1) for _ in range(12))

    def hits():
        listed = json.loads(guest.run("ripstop rules --json").stdout)["rules"]
        return {each["rule"]: each["hits"] for each in listed}

    eventually(lambda: (found := hits())["allow ping"] == 1 and found["default deny"], 120)
