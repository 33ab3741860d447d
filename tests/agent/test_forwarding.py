"""Turning forwarding on opens no path that was closed."""

import pytest

from ripstop.kernel.cleanup import remove_everything
from ripstop.kernel.firewall import drop_counts, remove_firewall
from ripstop.kernel.forwarding import SYSCTLS, Forwarding
from ripstop.kernel.routes import RIPSTOP, Route
from tests.support import updates
from tests.support.host import Peer, dropped, passes, run

PUBLISH = """nft 'add table ip docker
add chain ip docker p { type nat hook prerouting priority -99; }
add rule ip docker p udp dport 8080 dnat to 172.17.0.2:80
add rule ip docker p udp dport 8081 dnat to 172.17.0.2:80'"""


def private_network(host, name="eth1", number=16):
    near = Peer(host.itself.namespace, f"172.{number}.0.1", f"fd00:{number}::1")
    return host.add_uplink(name, near, f"172.{number}.0.2", f"fd00:{number}::2")


def bridged_network(host, bridge, port="port0", number=17):
    """In IPv4 only."""
    far = private_network(host, port, number)
    mac, far_mac = host.net.links.get(port).mac, far.run("ip -br link show eth0").split()[2]
    run(
        f"ip addr flush dev {port}; ip link add {bridge} address {mac} up type bridge;"
        f"ip link set {port} master {bridge}; ip addr add 172.{number}.0.1/24 dev {bridge};"
        f"ip neigh replace {far.v4} lladdr {far_mac} dev {bridge}"
    )
    return far


def routes_for(host, behind):
    return {v for v in (4, 6) if not dropped(host.outside, behind, version=v)}


def test_a_workload_does_not_make_the_host_a_router(any_host):
    host, behind, a = any_host, private_network(any_host), any_host.plumb("a", 1)
    host.start(a.update())
    for version in (4, 6):
        assert passes(a, behind, version=version)
        assert passes(host.outside, a, version=version)
        assert dropped(host.outside, behind, version=version)
        assert dropped(behind, host.outside, version=version)
    assert drop_counts()["transit"] == 4

    host.start()
    assert not routes_for(host, behind), "after a restart, with no workload left"
    host.stop()
    remove_everything(("cali",))
    assert not routes_for(host, behind), "after cleanup"


def test_nor_does_a_start_with_no_rules_and_no_picture(host):
    behind = private_network(host)
    host.start(host.plumb("a", 1).update())
    host.stop()
    remove_firewall()
    host.start(in_sync=False)
    assert not routes_for(host, behind)


@pytest.mark.parametrize("family", [4, 6])
def test_a_router_goes_on_routing_in_the_family_that_it_did(host, family):
    behind = private_network(host)
    host.net.sysctls.write(SYSCTLS[family], "1")
    a = host.plumb("a", 1)
    for _ in ("start", "restart"):
        host.start(a.update())
        assert passes(host.outside, behind, version=family)
        assert routes_for(host, behind) == {family}
    host.stop()
    remove_everything(("cali",))
    assert passes(host.outside, behind, version=family)


def test_a_router_that_is_switched_off_stays_off_for_transit(host):
    behind, a = private_network(host), host.plumb("a", 1)
    host.net.sysctls.write(SYSCTLS[4], "1")
    host.start(a.update())
    host.net.sysctls.write(SYSCTLS[4], "0")
    host.send(check=True)
    assert passes(host.outside, a)
    assert dropped(host.outside, behind)


def test_an_interface_that_forwarded_alone_still_does(host):
    behind = private_network(host)
    host.net.sysctls.write("ipv4/conf/eth1/forwarding", "1")
    host.start(host.plumb("a", 1).update())
    assert passes(behind, host.outside)
    assert dropped(host.outside, behind)


@pytest.mark.parametrize("settings", [{"failsafe_preset": "calico"}, {"transit": True}])
def test_calicos_hosts_route(host, settings):
    behind = private_network(host)
    host.start(host.plumb("a", 1).update(), **settings)
    assert passes(host.outside, behind)


def test_forwarding_that_an_earlier_release_left_on_counts_as_ours(host):
    behind, a = private_network(host), host.plumb("a", 1)
    host.net.sysctls.write(SYSCTLS[4], "1")
    index = host.net.links.get(a.interface).index
    host.net.routes.replace(Route(f"{a.v4}/32", index, metric=82, protocol=RIPSTOP))
    host.start(a.update())
    assert dropped(host.outside, behind)


@pytest.mark.parametrize(
    ("files", "ours"),
    [
        ({"sysctl.conf": "#net.ipv4.ip_forward=1\n"}, {4, 6}),
        ({"sysctl.conf": "net.ipv4.ip_forward = 1\r\n"}, {6}),
        ({"sysctl.d/9.conf": "net/ipv6/conf/all/forwarding=1"}, {4}),
        (
            {
                "sysctl.d/1.conf": "net.ipv4.ip_forward=1",
                "sysctl.d/2.conf": "net.ipv4.ip_forward=0",
            },
            {4, 6},
        ),
        ({"ufw/sysctl.conf": "net/ipv4/ip_forward=1", "ufw/ufw.conf": "ENABLED=no"}, {4, 6}),
        ({"ufw/sysctl.conf": "net/ipv4/ip_forward=1", "ufw/ufw.conf": "ENABLED=yes"}, {6}),
    ],
)
def test_a_host_that_is_configured_to_route_is_a_router(host, tmp_path, files, ours):
    forwarding = Forwarding(host.net, tmp_path)
    for family in (4, 6):
        forwarding.take(family, [])
    for name, text in files.items():
        (tmp_path / "etc" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "etc" / name).write_text(text)
    assert forwarding.ours() == ours


@pytest.mark.parametrize(
    ("bridge", "port", "is_seen"),
    [("docker0", "port0", False), ("br-0123456789ab", "port0", True), ("own", "veth1a2b3c4", True)],
)
def test_docker_works_though_it_came_second(any_host, bridge, port, is_seen):
    host = any_host
    host.start(host.plumb("a", 1).update())
    container = bridged_network(host, bridge, port)
    run(PUBLISH)
    if is_seen:
        host.send()
    assert passes(container, host.outside)
    assert passes(host.outside, container, to=(host.itself.v4, 8080))
    assert dropped(host.outside, container)


def test_libvirt_guards_its_own_bridges_and_other_bridges_are_closed(host):
    guest, lan = bridged_network(host, "virbr0"), bridged_network(host, "br-lan", "eth2", 18)
    host.start(host.plumb("a", 1).update())
    assert passes(guest, host.outside)
    assert passes(host.outside, guest)
    assert dropped(lan, host.outside)
    assert dropped(host.outside, lan)


@pytest.mark.parametrize("generated", [True, False])
def test_the_hosts_policy_judges_dockers_ports_except_on_a_declared_endpoint(any_host, generated):
    host = any_host
    host.net.sysctls.write(SYSCTLS[4], "1")
    container = bridged_network(host, "docker0")
    run(PUBLISH)
    tiers = [updates.tier(ingress=["web"])]
    host.start(
        updates.policy("web", [updates.rule(udp=8080)]),
        updates.host_endpoint("me", "*", tiers=tiers, profile_ids=["open"], generated=generated),
    )
    assert passes(host.outside, container, to=(host.itself.v4, 8080))
    assert passes(container, host.outside)
    verdict = dropped if generated else passes
    assert verdict(host.outside, container, to=(host.itself.v4, 8081))
    assert verdict(host.outside, container)
