"""A new workload inherits no connection, although few of them cost a walk of conntrack's table."""

import pytest

from ripstop.kernel.conntrack import Conntrack
from ripstop.messages.dataplane_pb2 import ToDataplane
from tests.support.host import Flow, Host, passes, run, wait_for

SHARE = [
    ToDataplane(pool_update={"id": "p", "pool": {"cidr": "10.0.0.0/16"}}),
    ToDataplane(host_update={"hostname": "far", "ipv4_addr": "192.0.2.2"}),
    ToDataplane(route_update={"dst": "10.0.0.0/26", "dst_node_name": "here"}),
]


@pytest.fixture
def host(netns):
    with Host() as host:
        host.start(*SHARE, node="here", addresses=("192.0.2.1",))
        yield host


def start(host, number):
    peer = host.plumb(f"w{number}", number)
    host.send(peer.update(ipv6_nets=[]))
    return peer


def leave_a_connection(address):
    run(f"conntrack -I -p udp -s 192.0.2.2 -d {address} --sport 9 --dport 9 -t 100")


def has_connections(address):
    return f"dst={address} " in run("conntrack -L -p udp")


def test_one_walk_serves_the_later_workloads_whose_addresses_had_no_connections(host, monkeypatch):
    walks, walk = [], Conntrack.delete_addresses
    monkeypatch.setattr(Conntrack, "delete_addresses", lambda *a: walks.append(a) or walk(*a))
    leave_a_connection("10.0.0.3")
    start(host, 1)
    assert passes(host.outside, start(host, 2))
    assert len(walks) == 1
    start(host, 3)
    assert not has_connections("10.0.0.3")


def test_it_spares_the_connections_of_every_other_address(host):
    down = start(host, 3)
    with Flow(host.outside, down):
        run(f"ip link set {down.interface} down")
        host.notice(down.name, "down")
    # As a tunnel's address has, or a borrowed one that the operator routes.
    leave_a_connection("10.0.0.2")
    start(host, 1)
    assert has_connections("10.0.0.2") and has_connections("10.0.0.3")


@pytest.mark.parametrize("route", ["lent", "no blackhole"])
def test_an_address_that_was_routed_meanwhile_is_cleared_again(host, route):
    start(host, 1)
    if route == "lent":
        host.send(ToDataplane(route_update={"dst": "10.0.0.2/32", "dst_node_name": "far"}))
        leave_a_connection("10.0.0.2")
        host.send(ToDataplane(route_remove={"dst": "10.0.0.2/32"}))
    else:
        run("ip route delete blackhole 10.0.0.0/26")
        leave_a_connection("10.0.0.2")
        wait_for(lambda: host.send() and "blackhole" in run("ip route"))
    start(host, 2)
    assert not has_connections("10.0.0.2")
