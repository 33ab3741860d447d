"""Translated connections, while encryption is turned on and off."""

import errno
import socket
from contextlib import ExitStack
from dataclasses import replace

import pytest

from ripstop.agent.encryption import manager
from ripstop.host.encryption import WIREGUARD_PORT
from ripstop.kernel import masquerade
from ripstop.kernel.conntrack import CT_NEW
from ripstop.kernel.firewall.nftables.pause import PAUSE_TABLE
from ripstop.kernel.netlink.channel import Channel
from ripstop.kernel.reconciler import Reconciler
from ripstop.kernel.wireguard import Endpoint
from ripstop.messages.dataplane_pb2 import ToDataplane
from tests.agent.encryption.services import SERVICE, Stream, translate
from tests.agent.encryption.site import CONTROLLER, KEY
from tests.support.host import TIMEOUT, Flow, delivered, run
from tests.support.wireguard import FAR_END, phase

ON = phase(0, 1), phase(1, 0), phase(1)
OFF = phase(1, 0), phase(0, 1), phase(0)


class Datagrams(ExitStack):
    def __init__(self, source, destination, port, version, to):
        super().__init__()
        self.client = self.enter_context(source.udp(source.address(version)))
        self.server = self.enter_context(destination.udp(destination.address(version), port))
        self.target = to, port
        run("sysctl -w net.netfilter.nf_conntrack_udp_timeout=600")  # for a slow machine
        self.seen_as = delivered(self.client, self.target, self.server, TIMEOUT)

    def flows(self):
        is_same = delivered(self.client, self.target, self.server, TIMEOUT) == self.seen_as
        return is_same and delivered(self.server, self.seen_as, self.client, TIMEOUT) == self.target


def open_through_services(site, first_port):
    """From a workload and from the host itself, to the other host and to a workload there."""
    opened = []
    for port, (near, far, version) in enumerate(site.pairs(), first_port):
        translate(version, far, port)
        for kind in (Stream, Datagrams):
            opened.append(site.host.enter_context(kind(near, far, port, version, SERVICE[version])))
    return opened


def take(site, messages, connections):
    for message in messages:
        assert site.host.send(message).health.healthy
        site.far_sends_by(FAR_END if message.host_update.encryption.sends else "eth0")
        assert all(each.flows() for each in connections)


def test_masqueraded_connections_go_through_on_and_off(any_site, caplog):
    site = any_site
    site.start()
    older = open_through_services(site, 7100)
    take(site, ON, older)
    newer = open_through_services(site, 7200)
    take(site, OFF, older + newer)
    assert PAUSE_TABLE not in run("nft list tables") and "may end" not in caplog.text


def test_a_packet_that_comes_while_its_entry_is_gone_gets_no_reset(site, monkeypatch):
    def request(channel, kind, body, flags=0):
        if kind == CT_NEW and flags:
            for end in ends:
                end.sendall(b"y")
        return usual(channel, kind, body, flags)

    site.start(phase(0, 1))
    streams = []
    for port, near in enumerate((site.local, site.here), 7100):
        translate(4, site.remote, port)
        streams.append(site.host.enter_context(Stream(near, site.remote, port, to=SERVICE[4])))
    ends, usual = [end for each in streams for end in (each.client, each.server)], Channel.request
    monkeypatch.setattr(Channel, "request", request)
    site.host.send(phase(1, 0))
    for end in ends:
        assert end.recv(1) + end.recv(1) == b"yy"
    assert all(each.flows() for each in streams)


def test_a_connection_that_starts_just_before_the_routes_move_waits_for_them(site, monkeypatch):
    def install(reconciler):
        client.connect_ex((SERVICE[4], 7100))
        return usual(reconciler)

    site.start(phase(0, 1))
    translate(4, site.remote, 7100)
    with site.remote.namespace.entered():
        listener = site.host.enter_context(socket.create_server((site.remote.v4, 7100)))
    with site.local.namespace.entered():
        client = site.host.enter_context(socket.socket())
    client.setblocking(False)
    usual = Reconciler._install
    monkeypatch.setattr(Reconciler, "_install", install)
    site.host.send(phase(1, 0))
    for each in (listener, client):
        each.settimeout(TIMEOUT)
    with listener.accept()[0] as server:
        client.sendall(b"x")
        server.settimeout(TIMEOUT)
        assert server.recv(1) == b"x"


@pytest.mark.parametrize("phases", [ON, OFF], ids=["on", "off"])
def test_a_failing_firewall_does_not_repeat_the_pause(site, monkeypatch, phases):
    def refuse():
        raise OSError("no memory")

    site.start()
    streams = open_through_services(site, 7100)
    take(site, [*ON * (phases is OFF), phases[0]], streams)
    pauses, usual = [], masquerade.Pause
    monkeypatch.setattr(masquerade, "Pause", lambda family: pauses.append(family) or usual(family))
    with monkeypatch.context() as failing:
        failing.setattr(site.host.engine.kernel.firewall, "commit", refuse)
        site.host.send(phases[1])
        pauses.clear()
        assert "no memory" in site.host.send().health.problem
    assert not pauses
    take(site, phases[1:2], streams)


def test_the_hosts_own_connection_keeps_its_entry_under_a_rule_for_the_whole_interface(site):
    site.start()
    run(
        "nft 'add table ip nat; add chain ip nat out { type nat hook postrouting priority 90; };"
        "add rule ip nat out oif eth0 ct mark set 7 masquerade'"
    )
    with Stream(site.here, site.far, 7100) as stream:
        take(site, ON, [stream])
        (entry,) = run("conntrack -L -p tcp --dport 7100").splitlines()
    assert int(entry.partition("mark=")[2].split()[0]) & 0xFFFF == 7


def test_what_the_host_passes_on_for_another_survives_that_one_leaving_first(site):
    site.start(phase(1))
    site.far_sends_by(FAR_END)
    translate(4, site.far, 7100)
    site.far.run(f"ip route add {SERVICE[4]} dev {FAR_END}")
    with Stream(site.far, site.far, 7100, to=SERVICE[4]) as stream:
        take(site, OFF[:1], [stream])
        site.far.run(f"ip route del {SERVICE[4]}")
        assert stream.flows()


def test_neither_a_restart_nor_a_rotation_pauses_anything(site, monkeypatch):
    site.start(phase(1))
    monkeypatch.setattr(masquerade, "Pause", lambda _: pytest.fail("it paused connections"))
    site.start(phase(1))
    take(site, (phase(1, 2), phase(2, 1), phase(2)), ())


def test_a_kernel_that_cannot_pause_still_encrypts(site, monkeypatch, caplog):
    def refuse(_):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(masquerade, "Pause", refuse)
    site.start()
    take(site, ON, ())
    assert site.arrives_by(FAR_END, site.local, site.remote, 4)
    assert "masqueraded connections to the other hosts may end" in caplog.text


def test_connections_across_a_nat_are_reported_before_either_change(site):
    def reported(message):
        site.host.send(message, check=True)
        return site.host.engine.encryption.report().nat_in_use

    site.start(phase(0, 1))
    site.device.hear(KEY, Endpoint(site.stranger.v4, 40000))
    site.host.enter_context(Stream(site.far, site.here, 7100))
    with (
        Flow(site.stranger, site.here, WIREGUARD_PORT),
        Stream(site.stranger, site.here, CONTROLLER),
    ):
        assert not reported(phase(0, 1))
    with Stream(site.stranger, site.here, 7101):
        assert reported(phase(0, 1)) == ["far"]
    assert not reported(phase(1))
    assert reported(phase(1, 0)) == ["far"], "the one from its own address needs the tunnel"
    site.device.hear(KEY, Endpoint(site.far.v4, WIREGUARD_PORT))
    assert not reported(phase(1, 0))


def test_a_long_scan_is_repeated_for_a_new_phase_but_not_for_a_new_plan(site, monkeypatch):
    scans = []
    monkeypatch.setattr(manager, "_BRIEF_SCAN_SECONDS", -60)
    monkeypatch.setattr(manager, "in_use", lambda *_, **__: scans.append(1) or manager.InUse())
    site.start(phase(0, 1))
    scans.clear()
    site.host.send(ToDataplane(host_update={"hostname": "new", "ipv4_addr": "192.0.2.77"}))
    assert not scans
    site.host.send(phase(0, 2))
    assert scans


@pytest.mark.parametrize("is_masqueraded", [True, False])
@pytest.mark.parametrize("target", ["far", "remote"])
def test_what_the_host_routes_for_a_stranger_is_reported_if_it_would_end(
    site, target, is_masqueraded
):
    near = replace(site.here, v4="198.51.100.1", v6="2001:db8:1::1")
    behind = site.host.add_uplink("eth1", near, "198.51.100.2", "2001:db8:1::2")
    run("sysctl -w net.ipv4.ip_forward=1")
    site.start()
    far = getattr(site, target)
    if is_masqueraded:
        translate(4, far, 7100)
    to = SERVICE[4] if is_masqueraded else far.v4
    with Datagrams(behind, far, 7100, 4, to) as flow:
        assert flow.flows()
        open_through_services(site, 7200)
        site.host.send(phase(0, 1))
    would_end = is_masqueraded == (target == "far")
    assert site.host.engine.encryption.report().routed_in_use == [behind.v4] * would_end


@pytest.mark.parametrize("port", [22, CONTROLLER])
def test_a_machine_outside_with_an_address_of_a_pool_is_reported(site, port):
    admin = replace(site.far, v4="10.0.0.200")
    site.far.run(f"ip address add {admin.v4} dev lo")
    run(f"ip route add {admin.v4} via {site.far.v4}")
    site.start()
    with Stream(admin, site.here, port):
        open_through_services(site, 7200)
        site.host.send(phase(0, 1))
    assert site.host.engine.encryption.report().pooled_in_use == [admin.v4]
