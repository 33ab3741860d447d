"""Addresses that stay a host's after their workload ends."""

import pytest

from ripstop import rpc
from ripstop.controller.ipam import quarantine, reservations
from ripstop.messages.dataplane_pb2 import ToDataplane
from ripstop.messages.feed_pb2 import NodeReport, PollRequest
from ripstop.messages.hosts_pb2 import (
    AnnounceRequest,
    ClaimRequest,
    Port,
    ReleaseRequest,
    WorkloadSpec,
)
from ripstop.messages.reservations import RESERVED, fingerprint_of
from ripstop.protocols.admin import AdminClient
from ripstop.protocols.errors import NotYet, Refused
from ripstop.protocols.feed import FeedProtocol
from ripstop.protocols.hosts import HostsProtocol
from tests.support.controller import ControllerThread
from tests.support.documents import allow, manifest, texts


def spec(name, app="web", **more):
    labels = {"app": app}
    return WorkloadSpec(
        id=name, runtime="run", namespace="default", name=name, labels=labels, **more
    )


class Site:
    def __init__(self, server, admin, hosts, feed):
        self.server, self.admin, self.hosts, self.feed = server, admin, hosts, feed
        for number, node in enumerate("ab", 1):
            hosts.announce(AnnounceRequest(node=node, ipv4_address=f"192.0.2.{number}"))

    def pool(self, cidr, size):
        self.admin.apply(texts(manifest("IPPool", "main", {"cidr": cidr, "blockSize": size})))

    def claim(self, node, workload, **more):
        interface = f"cali{workload.id:0>11}"
        request = ClaimRequest(
            node=node, interface=interface, workload=workload, reserve=True, **more
        )
        return self.hosts.claim(request)

    def run_once(self, node, workload):
        claim = self.claim(node, workload)
        self.hosts.release(ReleaseRequest(node=node, claims=[claim], reserve=True))
        return list(claim.addresses)

    def share(self, node):
        response = self.feed.poll(PollRequest(node=node, snapshot=True))
        return list(map(ToDataplane.FromString, response.updates))

    def reserved(self, node):
        updates = (message.workload_endpoint_update for message in self.share(node))
        return {u.id.workload_id: u.endpoint for u in updates if u.endpoint.state == RESERVED}

    def catch_up(self, node):
        cursor = self.feed.poll(PollRequest(node=node, snapshot=True)).cursor
        self.feed.report(NodeReport(node=node, applied=cursor))


@pytest.fixture
def site(tmp_path):
    with (
        ControllerThread(tmp_path) as server,
        AdminClient([server.address]) as admin,
        rpc.get_proxy(HostsProtocol, server.address) as hosts,
        rpc.get_proxy(FeedProtocol, server.address) as feed,
    ):
        yield Site(server, admin, hosts, feed)


def test_a_stopped_workload_keeps_its_address_its_policy_and_its_place_in_sets(site):
    web = spec("web", ports=[Port(name="http", protocol="tcp", port=80, host_port=8080)])
    [address] = site.run_once("a", web)
    site.claim("b", spec("db", "db"))
    site.admin.apply(texts(allow("web-to-db", "web", "db"), allow("db-to-web", "db", "web")))
    site.server.stop()
    site.server.start()
    endpoint = site.reserved("a")[f"default/web@{address}"]
    assert endpoint.fingerprint == fingerprint_of(web) != fingerprint_of(spec("web"))
    assert endpoint.tiers and not endpoint.published_ports
    members = {m.partition("/")[0] for each in site.share("b") for m in each.ipset_update.members}
    assert address in members
    assert [each.key.name for each in site.admin.get("WorkloadEndpoint").objects] == ["db"]
    assert address not in site.claim("a", spec("other")).addresses
    assert address not in site.claim("a", spec("web", "db")).addresses
    web.id = "again"
    assert site.claim("a", web).addresses == [address]


def test_an_address_that_the_host_says_is_in_use_is_not_given_again(site):
    addresses = site.run_once("a", spec("web"))
    assert site.claim("a", spec("web"), in_use=addresses).addresses != addresses


@pytest.mark.parametrize("is_fixed", [True, False])
def test_another_host_gets_the_address_only_once_its_host_has_let_go(site, monkeypatch, is_fixed):
    monkeypatch.setattr(quarantine, "QUARANTINE_SECONDS", 0)
    site.pool("10.0.0.1/32", 32)
    addresses = site.run_once("a", spec("web"))
    other = spec("other", addresses=addresses * is_fixed)
    with pytest.raises(Refused, match="may be in use on a, which is out of touch"):
        site.claim("b", other)
    with monkeypatch.context() as patch:
        patch.setattr(site.server.controller.nodes, "is_live", lambda _: True)
        with pytest.raises(NotYet):
            site.claim("b", other)
    with pytest.raises(NotYet):
        site.claim("b", other)
    site.catch_up("a")
    assert site.claim("b", other).addresses == addresses


def test_apply_cannot_take_the_address_until_the_host_is_removed(site):
    [address] = site.run_once("a", spec("web"))
    body = {"node": "b", "interfaceName": "calix", "ipNetworks": [f"{address}/32"]}
    with pytest.raises(Refused, match="remove-host a"):
        site.admin.apply(texts(manifest("WorkloadEndpoint", "mine", body)))
    site.admin.remove_host("a")
    assert not site.server.controller.ipam.reserved
    site.admin.apply(texts(manifest("WorkloadEndpoint", "mine", body)))


def test_reservations_end_with_their_pool(site):
    site.pool("10.0.0.0/24", 26)
    site.run_once("a", spec("web"))
    assert sorted(site.reserved("a")) == ["default/@10.0.0.63", "default/web@10.0.0.1"]
    site.pool("10.1.0.0/24", 26)
    assert not site.reserved("a")


def test_past_the_limit_spares_go_first_and_then_the_oldest(site, monkeypatch):
    monkeypatch.setattr(reservations, "MAX_RESERVATIONS", 3)
    for name in "pqrs":
        site.run_once("a", spec(name))
    assert sorted(name[8] for name in site.reserved("a")) == ["q", "r", "s"]
