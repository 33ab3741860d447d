"""What passes between another program's flush and the repair."""

import socket
import subprocess
import sys
import threading

import pytest

from ripstop.host.failsafes import Failsafe
from ripstop.host.settings import DataplaneSettings
from ripstop.kernel.firewall.iptables.tables import Iptables
from ripstop.kernel.firewall.nftables.tables import Nftables
from ripstop.messages import dataplane_pb2 as pb
from ripstop.rules.render import uapi
from tests.support import desired as say
from tests.support.peers import ROOT
from tests.support.wire import TCP, UDP, Packet, run

HOST, PEER = "192.0.2.1", "10.9.0.1"
DENIED = {"host", "host6", "out", "workload", "spoofed"}
NEVER_DROPPED = {"failsafe", "unpoliced"}
ALLOWED = {"web", "to web", *NEVER_DROPPED}
nftables = pytest.mark.parametrize("backend", ["nftables"])


@pytest.fixture(autouse=True)
def protected(desired):
    desired.set_settings(DataplaneSettings(failsafe_inbound=(Failsafe("udp", 22),)))
    say.set_members(desired, "banned", "10.9.0.66")
    rules = [say.rule("deny", src_ip_set_ids=["banned"]), say.rule("allow", "udp", 80)]
    say.set_policy(desired, "web", rules, rules)
    web = say.tier(["web"], ["web"])
    say.set_workload(desired, 1, web)
    say.put_host_endpoint(desired, "eth0", pb.HostEndpoint(tiers=[web]))


def passing(wire):
    probes = {
        "host": wire.to_host("eth0", Packet(PEER, HOST, UDP, 81)),
        "host6": wire.to_host("eth0", Packet("fd09::1", "2001:db8::1", UDP, 81)),
        "out": wire.from_host(Packet(HOST, PEER, UDP, 81), "eth0"),
        "workload": wire.forward("eth0", Packet("10.9.0.66", "10.0.0.1"), "cali1"),
        "spoofed": wire.to_host("cali1", Packet("10.0.0.2", HOST)),
        "web": wire.to_host("eth0", Packet(PEER, HOST)),
        "to web": wire.forward("eth0", Packet(PEER, "10.0.0.1"), "cali1"),
        "failsafe": wire.to_host("eth0", ssh := Packet(PEER, HOST, UDP, 22).with_source_port())
        and wire.from_host(ssh.reply(), "eth0"),
        "unpoliced": wire.to_host("eth1", Packet("10.8.0.1", HOST, UDP, 81)),
    }
    return {name for name, passed in probes.items() if passed}


def record_after_each_write(wire, firewall, monkeypatch):
    """What passed at each step."""
    is_nftables = firewall.backend == "nftables"
    kind, method = (Nftables, "write_together") if is_nftables else (Iptables, "write")
    write, seen = getattr(kind, method), []

    def recording(*arguments):
        write(*arguments)
        seen.append(passing(wire))

    monkeypatch.setattr(kind, method, recording)
    return seen


@nftables
def test_a_flush_closes_what_is_policed_until_the_repair(wire, firewall, monkeypatch):
    assert passing(wire) == ALLOWED | DENIED
    firewall.commit()
    seen = record_after_each_write(wire, firewall, monkeypatch)
    for flush in ("flush ruleset", "flush table ip ripstop", "delete table ip ripstop"):
        assert passing(wire) == ALLOWED
        run(f"nft {flush}")
        assert passing(wire) == NEVER_DROPPED
        assert not wire.to_host("eth0", Packet(PEER, HOST, UDP, 81, source_port=22))
        assert firewall.needs_repair() and firewall.repair()
    assert passing(wire) == ALLOWED
    assert seen and all(NEVER_DROPPED <= step <= ALLOWED for step in seen)


@nftables
def test_the_shield_follows_the_host_endpoints(wire, desired, firewall):
    firewall.commit()
    say.put_host_endpoint(desired, "*", pb.HostEndpoint())
    desired.remove_host_endpoint("eth0")
    firewall.commit()
    run("nft flush ruleset")
    assert passing(wire) == {"failsafe"}
    desired.remove_host_endpoint("*")
    firewall.commit()
    run("nft flush ruleset")
    assert passing(wire) == {"host", "host6", "out", "web", *NEVER_DROPPED}


@nftables
def test_ssh_stays_open_only_as_far_as_the_policy_left_it_to_all(wire, desired, firewall):
    def is_answered_after_a_flush():
        firewall.commit()
        run("nft flush ruleset")
        syn = Packet("10.9.0.66", HOST, TCP, 22).with_source_port()
        wire.send("eth0", syn)
        return wire.receive("eth0", b"") == syn.reply()

    desired.set_settings(DataplaneSettings(ssh_ports=(22,)))
    ban = say.rule("deny", src_nets=["10.9.0.66/32"])
    for rules, is_open in (([], True), ([ban], False), ([say.rule("allow", "tcp", 22)], False)):
        say.set_policy(desired, "web", rules)
        assert is_answered_after_a_flush() == is_open


@nftables
def test_no_packet_of_a_flood_leaks_through_many_flushes(wire, firewall):
    firewall.commit()
    done, sent = threading.Event(), []
    frame = Packet(PEER, HOST, UDP, 81, 999).frame(bytes(8))

    def flood():
        while not done.is_set() and len(sent) < 2_000_000:
            sent.append(wire.socket("eth0").send(frame))

    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind((HOST, 81))
        flooding = threading.Thread(target=flood)
        flooding.start()
        try:
            for _ in range(5):
                run("nft flush ruleset")
                firewall.repair()
        finally:
            done.set()
            flooding.join()
        assert sent
        with pytest.raises(BlockingIOError):
            listener.recv(99, socket.MSG_DONTWAIT)


KILLED = """
import os
from ripstop.host.state import DesiredState
from ripstop.kernel.firewall import open_firewall
from tests.support.desired import *

desired = DesiredState()
set_policy(desired, "web", [rule("allow", "udp", 80)])
put_host_endpoint(desired, "eth0", pb.HostEndpoint(tiers=[tier(["web"])]))
firewall = open_firewall("nftables", desired)
firewall.commit()
os.system("nft list tables")
os.kill(os.getpid(), 9)
"""


def test_a_killed_agent_leaves_its_rules_and_no_shield(wire):
    killed = subprocess.run([sys.executable, "-c", KILLED], cwd=ROOT, stdout=subprocess.PIPE)
    assert killed.returncode == -9 and b"ripstop-shield" in killed.stdout
    assert run("nft list tables") == "table ip ripstop\ntable ip6 ripstop\n"
    assert passing(wire) == {"web", "unpoliced"}


def test_what_cannot_be_shielded_is_closed_before_it_is_rebuilt(
    wire, firewall, backend, monkeypatch, caplog
):
    monkeypatch.setattr(uapi, "NFT_TABLE_F_OWNER", 1 << 20)  # As unknown as to an old kernel.
    firewall.commit()
    assert ("cannot shield" in caplog.text) == (backend == "nftables")
    seen = record_after_each_write(wire, firewall, monkeypatch)
    flushes = [f"{backend} -F; {backend} -t raw -F", "ipset flush"]
    for flush in ["nft flush ruleset"] if backend == "nftables" else flushes:
        firewall.settle()
        run(flush)
        assert passing(wire) & DENIED
        seen.clear()
        firewall.repair()
        assert seen[0] - {"host6"} == NEVER_DROPPED
        assert all(NEVER_DROPPED <= step <= ALLOWED for step in seen[1:])
        assert passing(wire) == ALLOWED
