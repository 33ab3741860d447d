"""The rules come back first, whatever else is broken."""

import json
import time
from contextlib import suppress

import pytest

from tests.support.controller import eventually
from tests.support.documents import manifest
from tests.support.host import dropped, run
from tests.support.rebooting import Rebooting, allowing, stop, with_own_mounts


@pytest.fixture
def box(netns):
    with Rebooting() as box:
        yield box


def protect(box):
    up = box.start("up")
    box.expect(80)
    return up


def ruin(*paths):
    for path in paths:
        path.write_bytes(path.read_bytes()[:5000])


def test_nothing_that_stops_a_daemon_leaves_the_host_open(box):
    stop(protect(box))
    good = box.settings.read_text()

    box.reboot()
    box.settings.write_text(good + "flow-lgo = 'all'\n")
    assert "NOT in force" in box.run("doctor", 1)
    assert "did you mean flow-log" in box.run("up", 2)
    box.expect(80)
    assert "problem  settings: " in box.run("doctor", 1)

    box.reboot()
    box.settings.write_text("not [ TOML")
    box.run("agent --no-such-option", 2)
    box.expect(80)

    box.reboot()
    box.settings.write_text(good)
    (box.data / "node.pem").touch()
    assert "node.pem" in box.run("agent", 2)
    box.expect(80)

    box.reboot()
    ruin(box.data / "store.db")
    assert "store.db is damaged" in box.run("up", 2)
    box.expect(80)


@with_own_mounts
def test_the_rules_come_back_from_folders_that_cannot_be_written(box):
    protect(box)
    box.reboot()
    box.settings.unlink()
    for folder in (box.data, box.of_unit):
        run(f"mount --bind {folder} {folder}")
        box.callback(run, f"umount -l {folder}")
        run(f"mount -o remount,bind,ro {folder}")
    assert box.run("restore-rules") == "the saved rules are in force again\n"
    box.expect(80)
    assert "already" in box.run("restore-rules")
    assert "make its folder writable" in box.run(f"up --config /dev/null --data {box.data}", 2)


def test_up_boots_before_the_network_and_adds_no_revision(box):
    line = f"up --listen {box.itself.v4}:7643"
    run(f"ip route add default via {box.outside.v4}; ip -6 route add default via {box.outside.v6}")
    up = box.start(line)
    eventually(lambda: len(box.status().get("addresses", ())) == 2)
    revision = json.loads(box.admin("status --json"))["revision"]
    # At a shutdown the network goes first, and `up` has time to see each step.
    for version in (6, 4):
        run(f"ip -{version} address flush dev eth0")
        time.sleep(1.2)
    stop(up)

    box.reboot()
    run("ip address flush dev eth0")
    box.start(line)
    run(f"ip address add {box.itself.v4}/24 dev eth0; ip route add default via {box.outside.v4}")
    eventually(lambda: "listening on" in box.log.read_text())
    run(f"ip address add {box.itself.v6}/64 dev eth0 nodad")
    run(f"ip -6 route add default via {box.outside.v6}")
    box.policies.write_text(allowing(81))
    eventually(lambda: box.status()["applied_revision"] > revision)
    assert json.loads(box.admin("status --json"))["revision"] == revision + 1
    eventually(lambda: (box.status()["state"], box.status()["protected"]) == ("healthy", True))


def test_damaged_state_falls_to_the_next_good_source(box):
    first, second = box.data / "agent.db", box.of_unit / "agent.copy.db"
    stop(protect(box))

    box.reboot()
    first.write_bytes(first.read_bytes().replace(b"\x08P\x10P", b"\x08Q\x10Q"))
    assert "checksum is wrong" in box.run("restore-rules")
    box.expect(80)

    box.reboot()
    ruin(second)
    assert "only its failsafes are open" in box.run("restore-rules", 1)
    box.expect()
    assert "problem  saved state" in box.run("doctor", 1)
    box.policies.write_text("broken: [")
    stop(protect(box))  # from the store

    box.reboot()
    ruin(first, second, box.data / "store.db")
    box.policies.write_text(allowing(81))
    box.start("up")
    box.expect(81)
    assert (box.data / "store.db.damaged").exists()


def test_nft_alone_can_close_the_host_until_ripstop_runs_again(box):
    stop(protect(box))
    box.reboot()
    run(f"nft -f {box.of_unit}/agent.nft")
    box.expect()
    up = protect(box)
    stop(up)
    run(f"nft -f {box.of_unit}/agent.nft")
    box.run("cleanup")
    box.expect(80, 81, 82)


def test_an_agent_without_its_state_closes_the_host_when_the_rules_vanish(box):
    stop(protect(box))
    ruin(box.data / "agent.db", box.of_unit / "agent.copy.db")
    box.start(f"agent --controller unix:{box.folder}/absent")
    box.expect(80)
    assert "no policy is enforced yet" in box.run("doctor", 1)
    run("nft flush ruleset")
    eventually(lambda: dropped(box.outside, box.itself, 81, version=6))
    box.expect()


def test_doctor_says_when_the_policy_is_no_longer_kept_up_to_date(box):
    stop(protect(box))
    box.start(f"agent --controller unix:{box.folder}/absent")

    def fails():
        with suppress(AssertionError):
            return "so its policy may be out of date" in box.run("doctor", 1)

    eventually(fails)


@pytest.mark.heavy
def test_cleanup_ends_protection_across_reboots(box):
    up = protect(box)
    assert "the agent protects this host" in box.run("doctor")
    (box.folder / "deaf.sock").touch()
    assert "cannot be asked" in box.run(f"doctor --socket {box.folder}/deaf.sock", 1)
    assert "stop it first" in box.run("cleanup", 2)
    stop(up)
    box.run("cleanup")
    box.expect(80, 81, 82)
    box.reboot()
    assert box.run("restore-rules") == "there are no saved rules\n"
    box.expect(80, 81, 82)
    assert "does NOT protect" in box.run("doctor")


@pytest.mark.heavy
@with_own_mounts
def test_a_full_disk_lets_no_restart_undo_a_revocation(box):
    def fill(folder):
        with suppress(OSError), (folder / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))

    for folder in (box.data, box.of_unit):
        folder.mkdir(exist_ok=True)
        run(f"mount -t tmpfs -o size=2m tmpfs {folder}")
        box.callback(run, f"umount -l {folder}")
    controller, address = box.start_controller("cluster")
    endpoint = (
        "---\n{apiVersion: projectcalico.org/v3, kind: HostEndpoint, metadata: {name: box},"
        " spec: {node: box, interfaceName: eth0, profiles: [projectcalico-default-allow]}}\n"
    )
    box.admin("apply -f -", address, stdin=allowing(80, 81, selector="all()") + endpoint)
    line = f"agent --controller {address}"
    agent = box.start(line)
    box.expect(80, 81)
    fill(box.data), fill(box.of_unit)
    # Large, so that it does not fit in the room that the log has.
    nets = [
        box.outside.v4,
        box.outside.v6,
        *(f"10.1.{n}.{m}" for n in range(99) for m in range(99)),
    ]
    known = manifest("GlobalNetworkSet", "known", {"nets": nets})
    known["metadata"]["labels"] = {"known": "yes"}
    narrow = allowing(80, selector="all()", source={"selector": "has(known)"})
    box.admin("apply -f -", address, stdin=f"{narrow}---\n{json.dumps(known)}")
    eventually(lambda: "cannot save the state" in box.status(address)["note"])
    eventually(lambda: dropped(box.outside, box.itself, 81, version=6))
    stop(controller)
    agent.kill(), agent.wait()
    agent = box.start(line)
    box.expect(80)

    box.reboot()
    assert "lacks a change that could not be saved" in box.run("restore-rules", 1)
    box.expect()
    for folder in (box.data, box.of_unit):
        (folder / "filler").unlink()
    box.start_controller("cluster")
    box.start(line)
    box.expect(80)
