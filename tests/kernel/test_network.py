"""Our netlink code against the real kernel, read back by iproute2."""

import errno
import json
import socket
import subprocess

import pytest

from ripstop.kernel.addresses import Address
from ripstop.kernel.neighbours import Neighbour
from ripstop.kernel.netns import NetNamespace
from ripstop.kernel.network import Network
from ripstop.kernel.routes import RIPSTOP, Route
from ripstop.kernel.veth import create_veth, interface_name
from tests.support.kernel import add_bridge


def ip(*words):
    return json.loads(subprocess.check_output(["ip", "-j", "-d", *words]))


@pytest.fixture
def net(netns):
    with Network() as network:
        yield network


@pytest.fixture
def other(netns):
    with NetNamespace.create() as namespace:
        yield namespace


@pytest.fixture
def link(net):
    made = net.links.add_veth("near", "far")
    net.links.change(made.index, up=True)
    net.links.change(net.links.get("far").index, up=True)
    return net.links.get("near")


def test_a_veth_is_made_with_its_peer_in_another_namespace(net, other):
    made = net.links.add_veth(
        "near", "far", peer_namespace=other, mtu=1400, peer_mac="02:00:00:00:00:02"
    )
    [shown] = ip("link", "show", "near")
    assert (made.index, made.mac, made.mtu) == (shown["ifindex"], shown["address"], 1400)
    assert (made.kind, made.admin_up, made.up) == ("veth", False, False)
    assert net.links.find("far") is None
    with Network(other) as there:
        far = there.links.get("far")
    assert (far.mac, far.mtu) == ("02:00:00:00:00:02", 1400)


def test_links_are_changed_listed_and_deleted(net):
    bridge = add_bridge(net, "br0")
    port = net.links.add_veth("near", "far")
    net.links.change(port.index, name="port", master=bridge.index, mtu=1300)
    [shown] = ip("link", "show", "port")
    assert (shown["master"], shown["mtu"]) == ("br0", 1300)
    net.links.delete(port.index)
    assert {link.name for link in net.links.all()} == {each["ifname"] for each in ip("link")}
    assert net.links.find("port") is None


@pytest.mark.parametrize(("address", "length"), [("192.0.2.1", 24), ("2001:db8::1", 64)])
def test_addresses_come_and_go(net, link, address, length):
    net.addresses.add(link.index, f"{address}/{length}")
    [shown] = [a for a in ip("address", "show", "near")[0]["addr_info"] if a["local"] == address]
    assert "tentative" not in shown
    assert Address(link.index, address, length) in net.addresses.all()
    net.addresses.delete(link.index, f"{address}/{length}")
    assert address not in {found.ip for found in net.addresses.all()}


@pytest.mark.parametrize(
    ("family", "destination", "gateway"),
    [("-4", "10.1.0.0/16", "192.0.2.9"), ("-6", "fd00:1::/64", "2001:db8::9")],
)
def test_a_route_is_deleted_only_by_its_own_protocol(net, link, family, destination, gateway):
    route = Route(destination, link.index, gateway, onlink=True, metric=7, protocol=RIPSTOP)
    net.routes.replace(route)
    [shown] = ip(family, "route", "show", destination)
    assert (shown["gateway"], shown["metric"], shown["protocol"]) == (gateway, 7, str(RIPSTOP))
    net.routes.delete(Route(destination, link.index, gateway, metric=7))
    assert route in net.routes.all()
    net.routes.delete(route)
    assert ip(family, "route", "show", destination) == []


@pytest.mark.parametrize("address", ["192.0.2.9", "2001:db8::9"])
def test_neighbours_come_and_go(net, link, address):
    neighbour = Neighbour(link.index, address, "02:00:00:00:00:09", RIPSTOP)
    net.neighbours.replace(neighbour)
    [shown] = ip("neighbour", "show", address)
    assert (shown["lladdr"], shown["state"]) == (neighbour.mac, ["PERMANENT"])
    assert net.neighbours.all() == [neighbour]
    net.neighbours.delete(neighbour)
    net.neighbours.delete(neighbour)
    assert net.neighbours.all() == []


def test_an_error_carries_the_kernels_explanation(net):
    with pytest.raises(OSError, match="Nexthop has invalid gateway") as raised:
        net.routes.replace(Route("10.0.0.0/8", gateway="192.0.2.1"))
    assert raised.value.errno == errno.ENETUNREACH


def test_sysctls_act_on_their_own_namespace(net, other):
    net.sysctls.write("ipv4/ip_default_ttl", "64")
    with Network(other) as there:
        assert there.sysctls.ensure("ipv4/ip_default_ttl", "33")
        assert not there.sysctls.ensure("ipv4/ip_default_ttl", "33")
    assert net.sysctls.read("ipv4/ip_default_ttl") == "64"


@pytest.mark.parametrize(("host", "workload"), [("192.0.2.1", "10.0.0.7"), ("fd01::1", "fd00::7")])
def test_a_plumbed_workload_reaches_a_host_without_a_default_route(net, other, host, workload):
    family, length = (socket.AF_INET6, 128) if ":" in host else (socket.AF_INET, 32)
    net.addresses.add(net.links.get("lo").index, host)
    plumbed = create_veth(net, other, "cali1", [workload], mtu=1400)
    assert (plumbed.link.up, plumbed.link.mtu) == (True, 1400)
    net.routes.replace(Route(f"{workload}/{length}", plumbed.link.index))
    with socket.create_server((host, 80), family=family) as server:
        with other.entered():
            socket.create_connection((host, 80), timeout=20).close()
        accepted, peer = server.accept()
        accepted.close()
    assert peer[0] == workload


def test_plumbing_replaces_a_stale_link_and_a_failure_leaves_nothing(net, other):
    first = create_veth(net, other, "cali1", ["10.0.0.7"])
    assert create_veth(net, other, "cali1", ["10.0.0.7"]).link.index != first.link.index
    with pytest.raises(OSError):
        create_veth(net, other, "cali1", ["fd00::7"], mtu=1000)  # Too small for IPv6.
    assert net.links.find("cali1") is None


def test_interface_names_are_calicos():
    assert interface_name("default", "web") == "cali68caf03a5f4"
