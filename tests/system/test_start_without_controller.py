"""Real `ripstop run` and podman start on a host whose controller is away."""

import shlex
import subprocess
import sys

import pytest

from ripstop.kernel.netns import NetNamespace
from tests.support.controller import eventually
from tests.support.host import Peer, dropped, passes
from tests.support.podman import Podman
from tests.support.rebooting import Rebooting, allowing, stop

pytestmark = pytest.mark.heavy

ADDRESS = """
import socket
with socket.socket(type=socket.SOCK_DGRAM) as s:
    s.connect(("192.0.2.2", 9))
    print(s.getsockname()[0], flush=True)
input()
"""


@pytest.fixture
def box(netns):
    with Rebooting() as box:
        yield box


def start_cluster(box):
    controller, address = box.start_controller("cluster")
    box.admin("apply -f -", address, stdin=allowing(8080, selector="app == 'db'", name="db"))
    box.start(f"agent --controller {address}")
    return controller, address


def run(box, options):
    script = shlex.join([sys.executable, "-c", ADDRESS])
    line = f"run --socket {box.data}/agent.sock -l app=db {options} -- {script}"
    process = box.spawn(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    address = process.stdout.readline().strip()
    assert address
    return Peer(box.enter_context(NetNamespace(f"/proc/{process.pid}/ns/net")), address, "")


def test_ripstop_run_starts_again_after_a_reboot(box):
    _, cluster = start_cluster(box)
    before = run(box, "--name db -p 7000:8080/udp").v4
    box.reboot()
    box.run("restore-rules")
    box.start(f"agent --controller {cluster}")
    db, second = run(box, "--name db -p 7000:8080/udp"), run(box, "--name second")
    assert db.v4 == before != second.v4

    def check():
        assert passes(box.outside, db, 8080, to=(box.itself.v4, 7000))
        for peer in (db, second):
            assert passes(box.outside, peer, 8080) and dropped(box.outside, peer, 8081)

    check()
    box.start_controller("cluster")
    eventually(lambda: "second" in box.admin("get workloadendpoints", cluster))
    check()


@pytest.mark.parametrize("major", [4, 5])
def test_podman_starts_a_stopped_container_which_another_finds_by_name(box, major):
    controller, cluster = start_cluster(box)
    with Podman(major, box.itself.namespace, box.folder) as podman:
        podman.install(box.data / "agent.sock")
        podman.load_image("plain")
        serve = ("nc", "-ll", "-p", "80", "-e", "echo", "hello")
        podman("run", "--network=ripstop", "-d", "--name=greeter", "plain", *serve)
        podman("stop", "--time=0", "greeter")
        assert "greeter" not in box.admin("get workloadendpoints", cluster)
        stop(controller)
        podman("start", "greeter")
        knock = ("run", "--network=ripstop", "--rm", "plain", "nc", "-w", "20", "greeter", "80")
        assert podman(*knock) == "hello"
