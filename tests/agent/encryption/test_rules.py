"""Real packets, with a veth pair where the tunnel is. The neighbour plays the other host."""

import itertools
import select
import socket
import struct
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import pytest

from ripstop.host.encryption import WIREGUARD_DEVICE, WIREGUARD_PORT
from ripstop.kernel import cleartext_table, failsafe_table
from ripstop.kernel.cleanup import remove_everything
from ripstop.kernel.firewall.backends import drop_counts
from ripstop.messages.dataplane_pb2 import ToDataplane
from tests.agent.encryption.services import SERVICE, Stream, translate
from tests.agent.encryption.site import CONTROLLER, KEY, STRANGER
from tests.support import updates
from tests.support.host import SILENCE, TIMEOUT, Flow, dropped, passes, run, wait_for
from tests.support.ipvs import stand_in_for_the_match
from tests.support.wireguard import FAR_END, member, phase, without_module


def test_only_the_tunnel_carries_the_clusters_packets(any_site):
    site = any_site
    assert site.start(phase(1)).health.healthy
    for near, far, version in site.pairs():
        assert site.arrives_by(FAR_END, near, far, version)
        assert dropped(far, near, version=version), "forged, as any neighbour could"
    assert drop_counts()["cleartext"] == 8
    assert passes(site.stranger, site.here) and site.arrives_by("eth0", site.here, site.stranger, 4)
    assert passes(site.far, site.here, WIREGUARD_PORT)
    with site.here.udp("0.0.0.0", 80) as server, site.far.udp(site.far.v4) as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        client.sendto(b"forged", ("192.0.2.255", 80))
        client.sendto(b"forged", ("255.255.255.255", 80))
        server.settimeout(SILENCE)
        with pytest.raises(TimeoutError):
            server.recv(100)
    site.far_sends_by(FAR_END)
    assert all(passes(far, near, version=version) for near, far, version in site.pairs())


@pytest.mark.parametrize(
    "damage",
    [f"ip link del {WIREGUARD_DEVICE}", "ip rule flush priority 80; ip -6 rule del pref 80"],
)
def test_with_no_agent_and_no_way_into_the_tunnel_nothing_leaves_in_clear(any_site, damage):
    site = any_site
    site.start(phase(1))
    site.host.stop()
    run(f"{damage}; ip route flush table 4085; ip -6 route flush table 4085")
    for near, far, version in site.pairs():
        assert not site.arrives_by("eth0", near, far, version, SILENCE)
    site.start(phase(1))
    assert all(site.arrives_by(FAR_END, *pair) for pair in site.pairs())


def test_neither_dnat_nor_an_address_outside_the_pools_is_a_way_in(any_site):
    site, floating, service = any_site, "198.51.100.5", "198.51.100.6"
    unpooled = replace(site.host.plumb("odd", 1), v4="10.0.1.1")
    unpooled.run(f"ip address add {unpooled.v4} dev eth0")
    nat = [{"external": floating, "internal": site.local.v4}]
    site.start(phase(0, 1), site.local.update(ipv4_nat=nat), unpooled.update())
    run(
        "nft 'add table ip proxy; add chain ip proxy in { type nat hook prerouting priority -90; };"
        f"add rule ip proxy in ip daddr {service} dnat to {site.here.v4}'"
    )
    ways = [(site.local, floating), (site.here, service), (unpooled, unpooled.v4)]
    forgeries = [(far, near, (to, 80)) for near, to in ways for far in (site.far, site.remote)]
    assert all(passes(far, near, to=to) for far, near, to in forgeries)
    site.host.send(phase(1))
    assert all(dropped(far, near, to=to) for far, near, to in forgeries)
    assert all(passes(site.stranger, near, to=(to, 80)) for near, to in ways)
    assert site.host.engine.encryption.report().unlisted_addrs == [unpooled.v4]


def test_a_deleted_device_is_put_back(site):
    site.start(phase(1))
    run(f"ip link del {WIREGUARD_DEVICE}")
    wait_for(lambda: site.host.send().health.repairs)
    assert site.device.allowed(KEY) == {
        *("192.0.2.2/32", "2001:db8::2/128", "10.0.0.64/26", "fd00::40/122")
    }
    assert all(site.arrives_by(FAR_END, *pair) for pair in site.pairs())


def test_a_flow_goes_on_whichever_host_takes_each_phase_first(site):
    def rules():
        return run(
            "ip rule; ip -6 rule; ip route show table all; sysctl net.ipv4.conf.eth0.rp_filter"
        )

    def both_ways(*interfaces):
        for interface in interfaces:
            site.far_sends_by(interface)
            assert all(flow.flows() for flow in flows)

    run("sysctl -w net.ipv4.conf.eth0.rp_filter=1")
    site.start()
    site.far_sends_by("eth0")
    before = rules()
    ends = [(near, far, version) for near, far, version in site.pairs() if version == 4]
    ends += [(far, near, version) for near, far, version in ends]
    flows = [
        site.host.enter_context(Flow(a, b, 7100 + n, version))
        for n, (a, b, version) in enumerate(ends)
    ]
    for message in (phase(0, 1), phase(1, 0), phase(1), phase(1, 0), phase(0, 1)):
        assert site.host.send(message).health.healthy
        both_ways(*["eth0"] * (0 in message.host_update.encryption.accepts), FAR_END)
    site.host.send(phase(0))
    both_ways("eth0")
    assert rules() == before and not site.host.net.links.find(WIREGUARD_DEVICE)
    site.host.engine.rest()
    assert "wg-" not in run("nft list ruleset")


@pytest.mark.parametrize("version", [4, 6])
def test_a_connected_socket_follows_its_route_into_the_tunnel(site, version):
    def arrives():
        client.send(b"secret")
        return select.select([server], [], [], TIMEOUT)[0] and server.recv(100)

    site.start(phase(0, 1))
    address = site.far.address(version)
    with site.far.udp(address) as server, site.here.udp(site.here.address(version)) as client:
        client.connect(server.getsockname())
        assert arrives()
        server.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, FAR_END.encode())
        site.host.send(phase(1))
        assert arrives()
        run(f"ip -{version} route del {address} table 4085")
        with pytest.raises(PermissionError):
            client.send(b"secret")
        site.host.send()
        assert arrives()


def test_a_strict_reverse_path_filter_stays_strict_for_strangers(any_site):
    site = any_site
    run("sysctl -w net.ipv4.conf.all.rp_filter=1")
    site.host.add_uplink(
        "eth1",
        replace(site.here, v4="198.51.100.1", v6="2001:db8:1::1"),
        "198.51.100.2",
        "2001:db8:1::2",
    )
    site.start(phase(1))
    site.far.run(f"ip neigh del {site.here.v4} dev eth0")
    assert passes(site.far, site.here, WIREGUARD_PORT), "and its ARP is answered"
    assert passes(site.stranger, site.here)
    assert dropped(site.stranger, site.here, spoof="198.51.100.2")
    site.host.stop()
    assert "the loose rp_filter of eth0" in remove_everything(("cali",))
    assert run("sysctl -n net.ipv4.conf.eth0.rp_filter") == "0\n"
    assert "proto 82" not in run("ip rule; ip -6 rule; ip route show table all")


def test_the_way_to_the_controller_needs_no_key_and_is_no_way_in(any_site):
    site = any_site
    site.start(
        phase(1), member("far", site.far.v4), member("here", site.here.v4, clear_ports=[7001])
    )
    assert site.connects(site.here, site.far, CONTROLLER)
    assert site.connects(site.far, site.here, 7001)
    assert not site.connects(site.far, site.here, 80, CONTROLLER, seconds=0.2)
    assert not site.connects(site.far, site.local, 7001, seconds=0.2)
    assert site.arrives_by(FAR_END, site.here, site.far, 4), "where WireGuard drops it"


def test_etcd_needs_no_key_either(site):
    site.start(phase(1), member("far", site.far.v4))
    ways = (site.here, site.far), (site.far, site.here)
    assert not any(site.connects(*ends, 2379, seconds=0.2) for ends in ways)
    for ports in ("next_store_ports", "store_ports"):
        site.host.send(phase(1, **{ports: [2379]}))
        assert all(site.connects(*ends, 2379) for ends in ways)
        way = run(f"ip route get {site.far.v4} ipproto tcp dport 2379")
        assert (WIREGUARD_DEVICE in way) == (ports == "next_store_ports")


def test_a_container_may_serve_a_clear_port_of_its_host_and_no_other(any_site):
    site, service = any_site, "198.51.100.6"
    site.start(phase(1, store_ports=[2379]))
    run(
        "nft 'table ip proxy { chain in { type nat hook prerouting priority -90; "
        f"tcp dport {{ 2379, 80 }} dnat to {site.local.v4}:2379; }}; }}'"
    )
    with site.local.namespace.entered(), socket.create_server(("", 2379)):
        for address, port in ((site.here.v4, 2379), (site.here.v4, 80), (service, 2379)):
            is_clear = (address, port) == (site.here.v4, 2379)
            with site.far.namespace.entered(), socket.socket() as client:
                client.settimeout(TIMEOUT if is_clear else SILENCE)
                assert (client.connect_ex((address, port)) == 0) == is_clear


def test_of_a_disabled_pool_only_the_blocks_belong_to_the_cluster(site):
    def pool(cidr, is_disabled):
        body = {"cidr": cidr, "is_disabled": is_disabled}
        return ToDataplane(pool_update={"id": cidr, "pool": body})

    site.start(phase(1), pool(f"{STRANGER}/32", False))
    assert dropped(site.stranger, site.here)
    site.host.send(pool(f"{STRANGER}/32", True), pool("10.0.0.0/24", True))
    assert passes(site.stranger, site.here) and passes(site.here, site.stranger)
    assert dropped(site.remote, site.here) and dropped(site.far, site.local)


def test_a_host_that_comes_back_from_a_revocation_makes_a_new_key(site):
    def key():
        return site.host.engine.encryption.report().keys[0].key

    site.start(phase(1))
    old, private = key(), site.device.state.private_key
    site.host.send(member("here", site.here.v4, withdrawn_keys=[KEY]))
    assert key() == old
    site.host.send(member("here", site.here.v4, withdrawn_keys=[old]))
    assert key() != old and site.device.state.private_key != private


def test_a_masqueraded_caller_gets_the_clear_answer_of_a_controller(any_site):
    site = any_site
    site.start(phase(1))
    run("nft 'table ip out { chain out { type nat hook postrouting priority 90; masquerade; }; }'")
    assert site.connects(site.local, site.far, CONTROLLER)
    assert not site.connects(site.local, site.far, 80, seconds=0.2)


@pytest.mark.parametrize("version", [4, 6])
def test_a_call_to_a_controllers_service_needs_no_key(site, version):
    site.start(phase(1), member("far", site.far.v4, site.far.v6, clear_ports=[7001]))
    translate(version, site.far, 7001)
    site.far.run(
        "nft 'table inet keyless { chain in { type filter hook input priority 0; "
        f"iif {FAR_END} drop; }}; }}'"
    )
    with Stream(site.here, site.far, 7001, version, SERVICE[version]) as stream:
        assert stream.flows()


def test_under_ipvs_a_call_to_a_controller_still_needs_no_key(any_site, monkeypatch):
    """Like IPVS's packets, those of a raw socket are routed with no regard to their ports."""

    def way_of(port):
        syn = struct.pack("!HHIIBBHHH", next(source_ports), port, 1, 0, 5 << 4, 2, 512, 0, 0)
        with ExitStack() as stack:
            with site.far.namespace.entered():
                taps = {stack.enter_context(raw_tcp()): way for way in ("eth0", FAR_END)}
            for tap, way in taps.items():
                tap.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, way.encode())
            stack.enter_context(raw_tcp()).sendto(syn, (site.far.v4, 0))
            return [taps[tap] for tap in select.select(taps, [], [], TIMEOUT)[0]]

    site, source_ports = any_site, itertools.count(40000)
    raw_tcp = partial(socket.socket, socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
    stand_in_for_the_match(monkeypatch)
    run("sysctl -w net.netfilter.nf_conntrack_checksum=0")
    site.start(phase(1))
    assert way_of(CONTROLLER) == [FAR_END]
    run("ip link add kube-ipvs0 type bridge")
    site.host.send(check=True)
    assert (way_of(CONTROLLER), way_of(80)) == (["eth0"], [FAR_END])


@pytest.mark.parametrize("interface", ["eth0", "*"])
def test_policy_judges_the_tunnel_as_the_interface_that_it_replaces(any_site, interface):
    site = any_site
    rules = [
        updates.rule("deny", udp=81, interfaces=["eth*"]),
        updates.rule(udp=80, interfaces=["eth0"]),
        updates.rule(udp=81),
        updates.rule(udp=82, not_interfaces=["eth0"]),
        updates.rule(udp=83, interfaces=["ripstop.vx"]),
    ]
    tiers = [updates.tier(ingress=["p"])]
    policed = updates.policy("p", rules), updates.host_endpoint("h", interface, tiers=tiers)
    site.start(*policed)
    for way, message in (("eth0", phase(0, 1)), (FAR_END, phase(1))):
        site.host.send(message)
        site.far_sends_by(way)
        for version in (4, 6):
            assert passes(site.far, site.here, 80, version=version)
            assert all(dropped(site.far, site.here, p, version=version) for p in (81, 82, 83, 84))
    assert passes(site.stranger, site.here, WIREGUARD_PORT), "as from behind NAT"
    site.host.send(
        ToDataplane(
            pool_update={
                "id": "10.0.0.0/24",
                "pool": {"cidr": "10.0.0.0/24", "vxlan_mode": "Always"},
            }
        )
    )
    assert [passes(site.remote, site.here, port) for port in (81, 82, 83)] == [True] * 3
    assert dropped(site.remote, site.here, 80) and dropped(site.remote, site.here, 84)


def test_the_host_keeps_its_source_address_and_a_borrowed_address_stays_here(site):
    routes = [
        {"dst": "10.0.0.1/32", "dst_node_name": "here", "is_tunnel_address": True},
        {"dst": "10.0.0.99/32", "dst_node_name": "here"},
    ]
    borrower = site.host.plumb("borrower", 99)
    share = phase(1), borrower.update(), *(ToDataplane(route_update=each) for each in routes)
    assert site.start(*share, mode="Always").host_network.workload_mtu == 1440
    assert f"dev {WIREGUARD_DEVICE} table 4084 src 10.0.0.1 " in run("ip route get 10.0.0.70")
    assert f"dev {WIREGUARD_DEVICE} table 4085 src 192.0.2.1 " in run("ip route get 192.0.2.2")
    assert passes(site.local, borrower)


def test_a_connection_that_the_tunnel_would_not_carry_is_reported_beforehand(site):
    used, other = (replace(site.here, v4=f"192.0.2.{number}") for number in (100, 101))
    run(f"ip address add {used.v4} dev eth0; ip address add {other.v4} dev eth0")
    site.start()
    with Flow(site.remote, used), Flow(site.stranger, other), Flow(site.far, site.here):
        site.host.send(phase(0, 1))
    report = site.host.engine.encryption.report()
    assert (report.unlisted_addrs, report.unlisted_in_use) == ([used.v4, other.v4], [used.v4])
    site.host.send(member("here", site.here.v4, declared_addrs=[used.v4]))
    assert not site.host.engine.encryption.report().unlisted_in_use


def test_without_the_module_the_host_stays_as_it_was_and_then_closes(site, monkeypatch):
    def state():
        return run("nft -s list ruleset; ip rule; ip route show table all; ip -o link")

    monkeypatch.undo()
    without_module(monkeypatch)
    site.start()
    site.host.engine.rest()
    before = state()
    assert site.host.send(phase(0, 1)).health.healthy
    problem = site.host.engine.encryption.report().problem
    assert problem.startswith("this kernel has no WireGuard; install")
    assert state() == before and not site.host.engine.encryption.report().keys
    assert "so it is closed to the other hosts" in site.host.send(phase(1)).health.problem
    for near, far, version in site.pairs():
        assert dropped(near, far, version=version) and dropped(far, near, version=version)
    assert site.connects(site.here, site.far, CONTROLLER) and passes(site.stranger, site.here)
    assert site.host.send(phase(0)).health.healthy and passes(site.far, site.here)


def test_the_script_for_a_boot_without_ripstop_keeps_clear_text_in(site, tmp_path):
    site.start(phase(1))
    (tmp_path / "script").write_text(
        cleartext_table.script(site.host.engine.kernel.rules.encryption)
    )
    site.host.stop()
    remove_everything(("cali",))
    assert cleartext_table.load(tmp_path / "script")
    for version in (4, 6):
        assert dropped(site.here, site.far, version=version)
        assert dropped(site.far, site.here, version=version)
    assert site.connects(site.here, site.far, CONTROLLER) and passes(site.stranger, site.here)
    assert failsafe_table.remove() and passes(site.here, site.far)
