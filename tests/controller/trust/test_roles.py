"""What each role may do, over real TLS."""

import asyncio
import json

import pytest

from ripstop import rpc
from ripstop.hadoop import NodeId, NodeStatusUpdater, RMProxy
from ripstop.messages import admin_pb2, feed_pb2, hosts_pb2, trust_pb2
from ripstop.protocols.admin import AdminProtocol
from ripstop.protocols.feed import FeedProtocol
from ripstop.protocols.hosts import HostsProtocol
from ripstop.protocols.target import Target
from ripstop.protocols.trust import tls
from ripstop.protocols.trust.files import CredentialsFile
from ripstop.protocols.trust.protocol import CredentialsProtocol, JoinProtocol
from tests.support.controller import eventually
from tests.support.documents import workload
from tests.support.secure import SecureCluster, run_command

PROTOCOLS = (AdminProtocol, FeedProtocol, HostsProtocol, CredentialsProtocol)


def permitted(proxy_for, node="other"):
    """Calls every method there is, so that a new one cannot go unguarded."""
    found = set()
    for protocol in PROTOCOLS:
        proxy = proxy_for(protocol)
        for method in protocol.spec.methods:
            request = method.parameters[0]()
            if "node" in request.DESCRIPTOR.fields_by_name:
                request.node = node
            try:
                getattr(proxy, method.attribute)(request)
            except rpc.AccessControlError:
                continue
            except rpc.RemoteError:
                pass
            found.add(method.attribute)
    return found


def test_a_reader_only_reads(cluster):
    path = cluster.issue("reader")
    allowed = permitted(lambda protocol: cluster.proxy(protocol, path))
    assert allowed == {"get", "status", "wait", "history", "renew", "check"}


def test_a_node_acts_only_as_itself(cluster):
    path = cluster.node("mine")
    assert permitted(lambda protocol: cluster.proxy(protocol, path)) == {"renew", "check"}
    own = {m.attribute for each in (FeedProtocol, HostsProtocol) for m in each.spec.methods}
    assert permitted(lambda protocol: cluster.proxy(protocol, path), "mine") == own | {
        "renew",
        "check",
    }


def test_a_token_is_no_certificate(cluster):
    token_id = json.loads(cluster.admin("invite --json"))["id"]
    options = {"tls": tls.unverified(), "credentials": rpc.SimpleUser(token_id)}
    assert not permitted(lambda protocol: rpc.get_proxy(protocol, cluster.address, **options))


def test_strangers_are_turned_away(cluster):
    with pytest.raises(rpc.AccessControlError, match="requires TLS"):
        rpc.get_proxy(AdminProtocol, cluster.address).status(admin_pb2.StatusRequest())
    proxy = rpc.get_proxy(JoinProtocol, cluster.address, tls=tls.unverified())
    with pytest.raises(rpc.AccessControlError, match="join token"):
        proxy.authority(trust_pb2.AuthorityRequest())


def test_credentials_of_another_cluster_are_refused_by_both_ends(cluster, tmp_path):
    with SecureCluster(tmp_path / "other") as other:
        foreign = other.issue("admin")
        both = f"--controller {cluster.address},{other.address}"
        run_command(f"status {both} --credentials {foreign}")
    line = f"status --controller {cluster.address} --credentials {foreign}"
    assert "certificate refused" in run_command(line, status=2)
    ours = CredentialsFile.read(cluster.issue("admin")).pem.certificates[-1]
    foreign.write_text(foreign.read_text() + ours + "\n")
    assert "revision" not in run_command(line, status=2)


def test_a_node_cannot_pose_as_a_controller(cluster):
    path = cluster.node("controller.ripstop.internal")
    builder = rpc.ServerBuilder().add(AdminProtocol, object(), partial=True)
    with builder.listen(
        "127.0.0.1:0", tls=tls.reloading_context(path, server=True)
    ).build() as server:
        line = f"status --controller {server.address} --credentials {cluster.issue('admin')}"
        assert "certificate refused" in run_command(line, status=2)


async def test_a_node_cannot_register_under_another_name(cluster, tmp_path):
    target = Target.secured([cluster.address], await asyncio.to_thread(cluster.node, "mine"))
    reasons = []
    async with RMProxy(cluster.address, **target.proxy_options) as tracker:
        await NodeStatusUpdater(tracker, NodeId("other"), on_shutdown=reasons.append).run()
    assert "node mine may not act as the host 'other'" in reasons[0]


def test_a_node_cannot_announce_the_address_of_another(cluster):
    first, second = (cluster.proxy(HostsProtocol, cluster.node(name)) for name in "ab")
    first.announce(hosts_pb2.AnnounceRequest(node="a", ipv4_address="192.0.2.1"))
    with pytest.raises(rpc.RemoteError, match="belongs to the host a"):
        second.announce(hosts_pb2.AnnounceRequest(node="b", ipv4_address="192.0.2.1"))
    status = {"addresses": [{"type": "InternalIP", "address": "192.0.2.3"}]}
    cluster.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "c"}, "status": status})
    with pytest.raises(rpc.RemoteError, match="belongs to Node c"):
        second.announce(hosts_pb2.AnnounceRequest(node="b", ipv4_address="192.0.2.3"))


def test_the_history_names_the_certificate(cluster):
    path = cluster.issue("admin", "alice")
    run_command(
        f"apply -f - --credentials {path}", stdin=json.dumps(workload("w", "a", "10.0.0.1"))
    )
    history = cluster.admin("history")
    assert "admin alice" in history
    assert "issue admin alice" in history


def test_a_revocation_reaches_open_connections_and_waiting_polls_of_every_controller(tmp_path):
    with SecureCluster(tmp_path, controllers=2) as cluster:
        path = cluster.node("web")
        feeds = [cluster.proxy(FeedProtocol, path, address) for address in cluster.addresses]
        polls = []
        for feed in feeds:
            cursor = feed.poll(feed_pb2.PollRequest(node="web", snapshot=True)).cursor
            request = feed_pb2.PollRequest(node="web", after=cursor, wait_ms=60_000)
            polls.append(feed.poll.future(request))
        eventually(lambda: all(feed.report(feed_pb2.NodeReport(node="web")) for feed in feeds))
        cluster.admin("credentials revoke node web")
        for feed, poll in zip(feeds, polls, strict=True):
            with pytest.raises(rpc.AccessControlError, match="revoked"):
                poll.result(timeout=30)
            with pytest.raises(rpc.AccessControlError, match="revoked"):
                feed.report(feed_pb2.NodeReport(node="web"))


def test_new_credentials_do_not_revive_the_revoked_ones(cluster):
    old = cluster.issue("admin", "alice")
    assert "already has" in cluster.admin(
        f"credentials issue alice --role admin -o {old}.2", status=2
    )
    cluster.admin("credentials revoke admin alice")
    assert "revoked" in cluster.admin("credentials list")
    run_command(f"status --credentials {cluster.issue('admin', 'alice')}")
    assert "replaced" in run_command(f"status --credentials {old}", status=2)


def test_removing_a_host_revokes_it(cluster):
    path = cluster.node("web", "--label role=web --address 192.0.2.1")
    cluster.admin("remove-host web")
    with pytest.raises(rpc.AccessControlError, match="revoked"):
        cluster.proxy(FeedProtocol, path).report(feed_pb2.NodeReport(node="web"))
    cluster.join("web", "--label role=web --address 192.0.2.1")
