"""A real controller and a real agent, on a kernel that has no WireGuard."""

import subprocess
from contextlib import closing

import pytest

from ripstop.agent.sync.saved_state import SavedState
from ripstop.agent.sync.state_folder import StateFolder
from ripstop.messages.saved_pb2 import Position
from tests.support.controller import eventually
from tests.support.host import dropped, passes, run
from tests.support.rebooting import Rebooting, stop
from tests.support.wireguard import member, phase

pytestmark = pytest.mark.heavy


@pytest.fixture
def box(netns):
    if not subprocess.run(["ip", "link", "add", "type", "wireguard"], check=False).returncode:
        pytest.skip("this kernel has WireGuard; tests/agent/encryption hides it")
    with Rebooting() as made:
        yield made


def test_a_missing_module_is_named_and_the_host_stays_as_it_was(box):
    def state():
        return run("nft -s list ruleset; ip rule; ip route show table all; ip -o link")

    _, address = box.start_controller("cluster")
    box.start(f"agent --controller {address}")
    eventually(
        lambda: box.status(address)["state"] == "healthy" and box.status(address)["addresses"]
    )
    before = state()
    told = box.admin("encryption on", address, status=1)
    assert "box: this kernel has no WireGuard; install its `wireguard` module" in told
    assert "`ripstop encryption off` calls it off" in told
    found = box.run("doctor")
    assert "this host cannot encrypt: this kernel has no WireGuard" in found
    assert "only encryption needs it, but this kernel has no WireGuard" in found
    assert box.status(address)["state"] == "healthy"
    assert state() == before and not (box.of_unit / "agent.keys").exists()
    assert box.admin("encryption off", address) == "encryption is off\n"
    eventually(lambda: "encrypt" not in box.status(address)["note"])


def test_an_encrypted_host_stays_closed_through_a_new_controller_and_a_lost_state(box):
    def is_closed():
        return dropped(box.outside, box.itself) and dropped(box.itself, box.outside)

    share = [phase(1), member("far", box.outside.v4, keys={1: bytes(range(32))})]
    box.data.mkdir()
    with closing(SavedState(StateFolder(box.data, box.of_unit))) as saved:
        saved.save(share, Position(cursor={"revision": 9}), replace=True)
    _, address = box.start_controller("emptied")
    agent = box.start(f"agent --controller {address}")
    eventually(lambda: "says nothing of encryption" in box.status(address)["note"])
    assert is_closed()
    eventually((box.of_unit / "agent.cleartext.nft").exists)
    stop(agent)

    box.reboot()
    box.run("restore-rules")
    assert is_closed() and "this host encrypts, but no agent runs" in box.run("doctor", 1)

    box.reboot()
    for folder in (box.data, box.of_unit):
        for file in folder.glob("agent*.db"):
            file.write_bytes(b"damaged" * 1000)
    assert "so it is closed to the others" in box.run("restore-rules", 1)
    assert is_closed()

    _, address = box.start_controller("emptied")
    box.admin("encryption off --force", address)
    box.start(f"agent --controller {address}")
    eventually(lambda: not is_closed())
    assert passes(box.outside, box.itself)
    eventually(lambda: not (box.of_unit / "agent.cleartext.nft").exists())
