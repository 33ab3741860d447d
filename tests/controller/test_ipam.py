import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from ripstop import rpc
from ripstop.controller import nodes
from ripstop.controller.ipam import quarantine
from ripstop.messages import admin_pb2
from ripstop.messages import hosts_pb2 as pb
from ripstop.messages.feed_pb2 import NodeReport, PollRequest
from ripstop.protocols.errors import NotYet, Refused
from ripstop.protocols.feed import FeedProtocol
from ripstop.protocols.hosts import HostsProtocol
from tests.support.documents import manifest, texts, workload
from tests.support.shares import Picture


def pool(name, cidr, **spec):
    return manifest("IPPool", name, {"cidr": cidr, **spec})


# Two blocks, and seven usable addresses.
TINY = pool("tiny", "10.0.0.0/29", blockSize=30)


class Hosts:
    def __init__(self, proxy, feed):
        self.proxy, self.feed = proxy, feed

    def claim(self, node, name, interface=None, **spec):
        spec = pb.WorkloadSpec(id=name, runtime="test", namespace="default", name=name, **spec)
        request = pb.ClaimRequest(node=node, interface=interface or f"cali{name}", workload=spec)
        return self.proxy.claim(request)

    def release(self, node, *claims):
        self.proxy.release(pb.ReleaseRequest(node=node, claims=claims))

    def claims(self, node):
        return list(self.proxy.claims(pb.ClaimsRequest(node=node)).claims)

    def announce(self, node, address):
        self.proxy.announce(pb.AnnounceRequest(node=node, ipv4_address=address))

    def catch_up(self, node):
        self.feed.report(
            NodeReport(node=node, applied=self.feed.poll(PollRequest(node=node)).cursor)
        )

    def routes(self):
        picture = Picture(self.feed.poll(PollRequest(node="anyone")).updates)
        return {route.dst: route.dst_node_name for route in picture.of_kind("route")}


@pytest.fixture
def hosts(server):
    with (
        rpc.get_proxy(HostsProtocol, server.address) as proxy,
        rpc.get_proxy(FeedProtocol, server.address) as feed,
    ):
        hosts = Hosts(proxy, feed)
        hosts.announce("a", "192.0.2.1")
        hosts.announce("b", "192.0.2.2")
        yield hosts


def test_the_first_workload_needs_no_pool(hosts):
    assert hosts.claim("a", "web").addresses == ["10.146.0.1"]
    assert hosts.claim("b", "db").addresses == ["10.146.0.64"]
    assert hosts.routes() == {"10.146.0.0/26": "a", "10.146.0.64/26": "b"}


def test_a_tunnel_address_comes_from_a_pool_that_the_host_may_use(admin, hosts):
    tunnelled = {"vxlanMode": "Always", "blockSize": 0}
    admin.apply(
        texts(
            pool("a", "10.1.0.0/16", assignmentMode="Manual", **tunnelled),
            pool("b", "10.2.0.0/16", nodeSelector="rack == '2'", **tunnelled),
            pool("c", "10.3.0.0/16", **tunnelled),
        )
    )
    hosts.proxy.announce(
        pb.AnnounceRequest(node="a", ipv4_address="192.0.2.1", tunnel_versions=[4])
    )
    assert hosts.routes() == {"10.3.0.0/26": "a", "10.3.0.1/32": "a"}


def test_a_load_balancers_pool_is_outside_the_cluster(admin, hosts):
    admin.apply(texts(TINY, pool("front", "203.0.113.0/24", allowedUses=["LoadBalancer"])))
    picture = Picture(hosts.feed.poll(PollRequest(node="a")).updates)
    assert [each.id for each in picture.of_kind("pool")] == ["tiny"]


def test_a_repeated_claim_keeps_its_addresses_in_both_families(admin, hosts):
    admin.apply(texts(TINY, pool("six", "fd00::/48")))
    assert hosts.claim("a", "web").addresses == ["10.0.0.1", "fd00::1"]
    assert hosts.claim("a", "web").addresses == ["10.0.0.1", "fd00::1"]
    assert len(hosts.claims("a")) == 1


def test_a_host_borrows_when_no_block_is_left_and_then_runs_out(admin, hosts):
    admin.apply(texts(TINY))
    hosts.claim("b", "db")
    given = [hosts.claim("a", f"w{n}").addresses[0] for n in range(6)]
    assert given == [f"10.0.0.{n}" for n in (4, 5, 6, 7, 2, 3)]
    assert hosts.routes() == {
        "10.0.0.0/30": "b",
        "10.0.0.4/30": "a",
        "10.0.0.2/32": "a",
        "10.0.0.3/32": "a",
    }
    with pytest.raises(Refused, match="no address is left in tiny"):
        hosts.claim("a", "more")


def test_pools_are_chosen_by_selector_or_by_name(admin, hosts):
    near = pool("near", "10.1.0.0/24", nodeSelector="rack == 'one'")
    manual = pool("manual", "10.2.0.0/24", assignmentMode="Manual")
    host = manifest(
        "HostEndpoint", "a", {"node": "a", "interfaceName": "*"}, labels={"rack": "one"}
    )
    admin.apply(texts(near, manual, host, pool("off", "10.0.0.0/24", disabled=True)))
    assert hosts.claim("a", "web").addresses == ["10.1.0.1"]
    assert hosts.claim("b", "db", pools=["manual"]).addresses == ["10.2.0.1"]
    with pytest.raises(Refused, match="no IPPool serves"):
        hosts.claim("b", "lost")


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("10.0.0.5", "held by WorkloadEndpoint default/web"),
        ("192.0.2.2", "no enabled"),
        ("x", "not an IP"),
    ],
)
def test_a_fixed_address_must_be_free_and_in_a_pool(admin, hosts, address, message):
    admin.apply(texts(TINY))
    assert hosts.claim("a", "web", addresses=["10.0.0.5"]).addresses == ["10.0.0.5"]
    with pytest.raises(Refused, match=message):
        hosts.claim("b", "db", addresses=[address])


def test_an_address_is_reused_only_when_the_hosts_have_let_go_of_it(
    server, admin, hosts, monkeypatch
):
    monkeypatch.setattr(server.controller.nodes, "is_live", lambda name: True)
    everything = manifest(
        "GlobalNetworkPolicy",
        "p",
        {"ingress": [{"action": "Allow", "source": {"selector": "all()"}}]},
    )
    admin.apply(texts(TINY, everything))
    hosts.claim("b", "db")
    hosts.release("a", hosts.claim("a", "web", addresses=["10.0.0.5"]))
    for node in "ab":
        with pytest.raises(NotYet):
            hosts.claim("b", "next", addresses=["10.0.0.5"])
        hosts.catch_up(node)
    assert hosts.claim("b", "next", addresses=["10.0.0.5"]).addresses == ["10.0.0.5"]


def test_a_silent_former_holder_is_waited_for_until_the_quarantine_ends(admin, hosts, monkeypatch):
    admin.apply(texts(TINY))
    hosts.claim("a", "web", addresses=["10.0.0.5"])
    admin.apply(
        [], delete=[admin_pb2.Key(kind="WorkloadEndpoint", namespace="default", name="web")]
    )
    with pytest.raises(NotYet):
        hosts.claim("b", "next", addresses=["10.0.0.5"])
    monkeypatch.setattr(quarantine, "QUARANTINE_SECONDS", 0)
    assert hosts.claim("b", "next", addresses=["10.0.0.5"]).addresses == ["10.0.0.5"]


def test_nothing_freed_during_a_trial_is_reused_before_it_is_settled(admin, hosts, monkeypatch):
    monkeypatch.setattr(quarantine, "QUARANTINE_SECONDS", 0)
    claim = hosts.claim("a", "web")
    admin.apply(texts(manifest("Tier", "t", {})), confirm_within=600)
    hosts.release("a", claim)
    with pytest.raises(NotYet):
        hosts.claim("a", "next", addresses=claim.addresses)
    admin.settle(keep=True)
    assert hosts.claim("a", "next", addresses=claim.addresses).addresses == claim.addresses


def test_a_late_or_foreign_release_leaves_a_claim_alone(hosts):
    old, new = hosts.claim("a", "web"), hosts.claim("a", "web")
    hosts.release("a", old)
    hosts.release("b", new)
    assert hosts.claims("a") == [new]


def test_one_name_on_two_hosts_gives_two_endpoints(hosts):
    first, second = hosts.claim("a", "web"), hosts.claim("b", "web")
    assert first.key.name == "web"
    assert second.key.name.startswith("web-")


def test_a_pod_is_attached_only_by_the_host_that_it_is_scheduled_on(admin, hosts):
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "web"},
        "spec": {"nodeName": "a"},
    }
    admin.apply(texts(pod))
    with pytest.raises(NotYet, match="scheduled on b"):
        hosts.claim("b", "web", declared=True)
    assert hosts.claim("a", "web", declared=True).key.kind == "Attachment"


def test_a_host_port_is_published_once(hosts):
    ports = [pb.Port(protocol="tcp", port=80, host_port=8080)]
    hosts.claim("a", "web", ports=ports)
    hosts.claim("b", "elsewhere", ports=ports)
    with pytest.raises(Refused, match="already published by default/web"):
        hosts.claim("a", "other", ports=ports)


def test_prune_and_rollback_leave_hosts_endpoints_alone(admin, hosts):
    claim = hosts.claim("a", "web")
    admin.apply(texts(manifest("Tier", "t", {})), prune=True)
    admin.rollback(0)
    assert hosts.claims("a") == [claim]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (pool("wide", "10.0.0.0/8"), "overlaps IPPool tiny"),
        (pool("local", "169.254.0.0/24"), "link-local"),
        (pool("tiny", "10.9.0.0/24"), "still gives 10.0.0.1"),
        (workload("twin", "b", "10.0.0.1"), "held by WorkloadEndpoint default/web"),
    ],
)
def test_an_edit_cannot_take_an_address_from_a_workload(admin, hosts, edit, message):
    admin.apply(texts(TINY))
    hosts.claim("a", "web")
    with pytest.raises(Refused, match=message):
        admin.apply(texts(edit))


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("192.0.2.1", "belongs to the host a"),
        ("10.0.0.2", "for workloads"),
        ("127.0.0.1", "no other host"),
    ],
)
def test_a_host_cannot_announce_what_is_not_its_own(admin, hosts, address, message):
    admin.apply(texts(TINY))
    with pytest.raises(Refused, match=message):
        hosts.announce("b", address)


def test_a_port_cannot_be_published_at_another_hosts_address(hosts):
    ports = [{"protocol": "tcp", "port": 80, "host_port": 80, "host_address": "192.0.2.1"}]
    with pytest.raises(Refused, match="which is the host a's"):
        hosts.claim("b", "web", ports=ports)
    assert hosts.claim("a", "web", ports=ports).addresses


def test_two_hosts_can_swap_addresses_and_a_wrong_one_changes_nothing(server, hosts):
    def announce(node, address, *present):
        facts = {"interfaces": dict.fromkeys(present, "eth0")}
        hosts.feed.report(NodeReport(node=node, facts=facts))
        with suppress(Refused):
            hosts.announce(node, address)
        return [server.controller.nodes.members[each].ipv4_address for each in "ab"]

    one, two = "192.0.2.1", "192.0.2.2"
    assert announce("b", one, two) == announce("b", one, one, two) == [one, two]
    assert announce("b", one, one) == [one, ""]
    assert announce("a", two, two) == [two, ""]
    assert announce("b", one, one) == [two, one]


def test_a_removed_host_gives_back_its_blocks_and_addresses(server, admin, hosts, monkeypatch):
    monkeypatch.setattr(quarantine, "QUARANTINE_SECONDS", 0)
    admin.apply(texts(TINY))
    hosts.claim("a", "web")
    hosts.claim("b", "borrower", addresses=["10.0.0.2"])
    with monkeypatch.context() as patch:
        patch.setattr(nodes.Nodes, "is_live", lambda self, name: True)
        with pytest.raises(Refused, match="still in touch"):
            admin.remove_host("a")
    assert [change.key.name for change in admin.remove_host("a").changes] == ["web"]
    assert hosts.routes() == {"10.0.0.2/32": "b"}
    assert [node.name for node in admin.status().nodes] == ["b"]
    hosts.announce("c", "192.0.2.1")
    assert hosts.claim("c", "heir", addresses=["10.0.0.1"]).addresses == ["10.0.0.1"]


def test_no_address_is_given_twice_and_a_restart_finds_the_same_routes(
    server, admin, hosts, monkeypatch
):
    monkeypatch.setattr(quarantine, "QUARANTINE_SECONDS", 0)
    admin.apply(texts(pool("small", "10.0.0.0/27", blockSize=29)))

    def churn(node):
        rng, held = random.Random(node), []
        for number in range(30):
            if len(held) < 6 and rng.random() < 0.7:
                held.append(hosts.claim(node, f"{node}{number}"))
            elif held:
                hosts.release(node, held.pop(rng.randrange(len(held))))
        return [claim.addresses[0] for claim in held]

    with ThreadPoolExecutor(5) as threads:
        given = [address for held in threads.map(churn, "abcde") for address in held]
    assert len(set(given)) == len(given) > 10
    routes = hosts.routes()
    server.stop()
    server.start()
    assert hosts.routes() == routes


def test_addresses_outside_the_blocks_are_forgotten_once_all_hosts_know(
    server, admin, hosts, monkeypatch
):
    def move_to(number):
        admin.apply(texts(workload("web", "a", f"10.0.9.{number}")))
        return sorted(map(str, server.controller.ipam.quarantined))

    monkeypatch.setattr(quarantine, "_FREED_PER_SWEEP", 1)
    admin.apply(texts(pool("wide", "10.0.0.0/16")))
    claim = hosts.claim("a", "job")
    hosts.release("a", claim)
    move_to(1), move_to(2)
    hosts.catch_up("a")
    assert move_to(3) == [*claim.addresses, "10.0.9.1", "10.0.9.2"]
    hosts.catch_up("a"), hosts.catch_up("b")
    assert move_to(4) == [*claim.addresses, "10.0.9.3"]
