"""A revoked host, and its workloads, lose their access on every other host."""

import json

import pytest

from ripstop.controller.nodes import Nodes
from ripstop.controller.revoked_hosts import RevokedHosts
from ripstop.host.protection import policed_directions
from ripstop.manifests import Document, to_yaml
from ripstop.messages.dataplane_pb2 import ToDataplane
from ripstop.messages.feed_pb2 import NodeReport, PollRequest
from ripstop.messages.hosts_pb2 import AnnounceRequest
from ripstop.policy import Cluster, explain
from ripstop.protocols.admin import AdminClient
from ripstop.protocols.feed import FeedProtocol
from ripstop.protocols.hosts import HostsProtocol
from tests.support.controller import eventually
from tests.support.documents import host_endpoint, host_policy, manifest, workload
from tests.support.secure import SecureCluster

BAD, GOOD, SHARED = "192.0.2.1", "192.0.2.2", "192.0.2.9"
ALLOW_ALL = {"selector": "all()", "ingress": [{"action": "Allow"}], "applyOnForward": True}
FLOWS = [
    *(
        (theirs, ours)
        for theirs in ("host:bad", "default/a")
        for ours in ("host:good", "default/b")
    ),
    ("default/b", "default/a"),
    ("host:good", "host:bad"),
]


def populate(cluster):
    for name, address in (("bad", BAD), ("good", GOOD)):
        hosts = cluster.proxy(HostsProtocol, cluster.node(name))
        hosts.announce(AnnounceRequest(node=name, ipv4_address=address))
    cluster.apply(
        host_endpoint("bad", interfaceName="eth0", expectedIPs=[BAD, SHARED, "2001:db8::1"]),
        host_endpoint("good", interfaceName="eth0", expectedIPs=[GOOD, SHARED]),
        workload("a", "bad", "10.0.0.1"),
        workload("b", "good", "10.0.1.1"),
    )


def allowed(cluster, flows=FLOWS):
    with AdminClient([cluster.local]) as admin:
        model = Cluster(Document.from_json(each.document).object for each in admin.get().objects)
    return [explain(model, *ends, "udp", 80).allowed for ends in flows]


def states(cluster):
    return {
        host["name"]: host["state"] for host in json.loads(cluster.admin("status --json"))["hosts"]
    }


def share_of_good(cluster):
    feed = cluster.proxy(FeedProtocol, cluster.folder / "good/node.pem")
    updates = feed.poll(PollRequest(node="good", snapshot=True)).updates
    return list(map(ToDataplane.FromString, updates))


def peers(share):
    return {each.host_update.hostname for each in share} - {""}


@pytest.mark.parametrize("early", [{}, {"preDNAT": True}, {"doNotTrack": True}])
def test_no_allow_helps_it_until_it_joins_again(cluster, early):
    populate(cluster)
    cluster.apply(manifest("GlobalNetworkPolicy", "all", ALLOW_ALL | early | {"order": -1e12}))
    before = allowed(cluster)
    assert before[1] and before[3]
    cluster.admin("credentials revoke node bad")
    assert not any(allowed(cluster))
    assert states(cluster)["bad"] == "revoked"
    cluster.join("bad", token=cluster.invite("--name bad"), data="again")
    assert allowed(cluster) == before
    assert states(cluster)["bad"] == "silent"
    assert "revoked" not in cluster.admin("get tier")


def test_the_others_forget_its_tunnel_and_do_not_pass_for_policed(cluster):
    populate(cluster)
    assert peers(share_of_good(cluster)) == {"bad", "good"}
    cluster.admin("credentials revoke node bad")
    share = share_of_good(cluster)
    assert (peers(share), policed_directions(share)) == ({"good"}, set())


def test_the_denial_follows_the_addresses(cluster):
    populate(cluster)
    cluster.admin("credentials revoke node bad")
    sources = [(each, "default/b") for each in (SHARED, "10.0.0.1", "10.0.0.2", BAD)]
    assert allowed(cluster, sources) == [True, False, True, False]
    cluster.apply(workload("a", "good", "10.0.0.1"), workload("c", "bad", "10.0.0.2"))
    assert allowed(cluster, sources) == [True, True, False, False]
    cluster.admin("remove-host bad")
    assert allowed(cluster, sources) == [True, True, False, False]
    cluster.admin("delete hostendpoint bad")
    cluster.admin("delete workloadendpoint c")
    assert all(allowed(cluster, sources))


def test_a_host_that_was_only_removed_keeps_what_its_objects_give_it(cluster):
    populate(cluster)
    cluster.admin("remove-host bad")
    assert all(allowed(cluster))
    assert "no agent has joined as bad" in cluster.admin("explain host:good host:bad udp/80 --json")
    cluster.admin("credentials revoke node bad")
    assert not any(allowed(cluster))


@pytest.mark.parametrize("only_encrypted", [False, True])
def test_revoking_the_way_of_every_login_needs_force(cluster, monkeypatch, only_encrypted):
    def log_in_from(*sources):
        logins = [{"user": "root", "source": s, "address": GOOD, "port": 22} for s in sources]
        ssh = {"is_inbound": True, "protocol": 6, "port": 22, "is_ssh": True}
        facts = {"logins": logins, "failsafes": [ssh], "interfaces": {GOOD: "eth0"}}
        facts["encryption"] = {"is_required": only_encrypted}
        feed.report(NodeReport(node="good", facts=facts))

    populate(cluster)
    if only_encrypted:
        cluster.admin("delete hostendpoint good --unprotect good")
    monkeypatch.setattr(Nodes, "is_live", lambda _, name: name == "good")
    feed = cluster.proxy(FeedProtocol, cluster.folder / "good/node.pem")
    log_in_from(BAD)
    refusal = cluster.admin("credentials revoke node bad", status=2)
    assert f"logged in to good by SSH (root from {BAD})" in refusal and "--force" in refusal
    assert allowed(cluster, FLOWS[1:2]) == [True]
    cluster.admin("credentials revoke node bad --force")
    assert allowed(cluster, FLOWS[1:2]) == [False]
    cluster.join("bad", token=cluster.invite("--name bad"), data="again")
    log_in_from(BAD, "198.51.100.7")
    cluster.admin("credentials revoke node bad")


def test_a_host_whose_address_has_changed_is_unhealthy_and_not_revoked_blindly(
    cluster, monkeypatch
):
    def note():
        return json.loads(cluster.admin("status --json"))["hosts"][0]["note"]

    populate(cluster)
    monkeypatch.setattr(Nodes, "is_live", lambda *_: True)
    credentials, moved = cluster.folder / "bad/node.pem", "192.0.2.13"
    cluster.proxy(HostsProtocol, credentials).announce(
        AnnounceRequest(node="bad", ipv4_address=moved)
    )
    facts = {"interfaces": {moved: "eth0"}}
    cluster.proxy(FeedProtocol, credentials).report(NodeReport(node="bad", facts=facts))
    stale = f"its labels go with {BAD}, {SHARED}, which it does not have"
    assert stale in note() and stale in cluster.admin("credentials revoke node bad", status=2)
    assert stale in cluster.admin("explain host:bad host:good udp/80 --json")
    cluster.apply(host_endpoint("bad", interfaceName="eth0", expectedIPs=[moved, SHARED]))
    assert "labels" not in note()
    cluster.invite()
    assert "can still join under another name" in cluster.admin("credentials revoke node bad")


def test_no_edit_undoes_it_and_it_hides_no_slip(cluster):
    populate(cluster)
    ban = {"action": "Deny", "source": {"nets": ["198.51.100.0/24"]}}
    cluster.apply(host_policy("bans", ingress=[ban], preDNAT=True, applyOnForward=True))
    revision = json.loads(cluster.admin("status --json"))["revision"]
    cluster.admin("credentials revoke node bad")
    own = "delete globalnetworkpolicy ripstop-revoked.hosts"
    assert "the controller's own" in cluster.admin(own, status=2)
    first = to_yaml([manifest("GlobalNetworkPolicy", "a", ALLOW_ALL | {"tier": "ripstop-revoked"})])
    assert "the controller's own" in cluster.admin("apply -f -", stdin=first, status=2)
    assert "no longer be policed" in cluster.admin("delete globalnetworkpolicy bans", status=2)
    cluster.admin(f"rollback {revision}")
    assert not any(allowed(cluster))


def test_a_revocation_from_an_earlier_release_takes_effect(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(RevokedHosts, "before_commit", lambda *_: None)
        with SecureCluster(tmp_path) as cluster:
            populate(cluster)
            cluster.admin("credentials revoke node bad")
            assert all(allowed(cluster))
    with SecureCluster(tmp_path) as cluster:
        eventually(lambda: not any(allowed(cluster)))
