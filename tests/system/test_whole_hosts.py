"""The evaluator and real packets agree on whole hosts, with default settings.

That takes in published ports, containers' defaults, transit, outgoing NAT, VXLAN, failsafes, and a
workload's calls to its own host. RIPSTOP_PROBES and RIPSTOP_SEED work as in test_random_policies.
"""

from collections import Counter
from dataclasses import replace
from ipaddress import ip_address

import pytest

from ripstop.host.settings import OVERLAY_DEVICE
from ripstop.kernel.neighbours import Neighbour
from ripstop.kernel.netns import NetNamespace
from ripstop.kernel.routes import Route
from ripstop.kernel.veth import create_veth
from ripstop.lab.probes import NetnsAddress
from ripstop.lab.topology import Topology
from ripstop.manifests import Document
from ripstop.policy.network import TCP, host_network
from ripstop.policy.verdict import verdict
from tests.support.controller import eventually
from tests.support.lab import BACKENDS, difference, documents_of, model, size, wrongly_judged
from tests.support.whole_hosts import host_flows, whole_hosts

ROUTER = "host-1"
BEHIND = {
    "host-0": ("198.51.100.21", "2001:db8:1::21"),
    "host-1": ("203.0.113.21", "2001:db8:2::21"),
}
PROBES_A_CLUSTER = 300


@pytest.fixture(autouse=True)
def strict_hosts_and_a_router(monkeypatch):
    """Set before the agents start."""
    add_host = Topology.add_host

    def add(topology, plan):
        add_host(topology, plan)
        sysctls = topology.hosts[plan.name].network.sysctls
        sysctls.write("ipv4/conf/all/rp_filter", "1")
        for path in ("ipv4/ip_forward", "ipv6/conf/all/forwarding") * (plan.name == ROUTER):
            sysctls.write(path, "1")

    monkeypatch.setattr(Topology, "add_host", add)


def add_machine_behind(topology, node):
    host, outside = topology.hosts[node], topology.outside.network
    namespace = topology.enter_context(NetNamespace.create())
    mac = create_veth(host.network, namespace, "back0", BEHIND[node]).peer.mac
    index, uplink = (host.network.links.get(name) for name in ("back0", "eth0"))
    for address in BEHIND[node]:
        for network, link, to in (
            (host.network, index.index, mac),
            (outside, host.ports[0], uplink.mac),
        ):
            network.neighbours.replace(Neighbour(link, address, to))
            network.routes.replace(Route(str(host_network(ip_address(address))), link))
    return namespace


def has_its_tunnel(host, is_wanted):
    device = host.links.find(OVERLAY_DEVICE)
    if not device or not is_wanted:
        return not device and not is_wanted
    own = [each for each in host.addresses.all() if each.index == device.index]
    return sum(not ip_address(each.ip).is_link_local for each in own) == 2


def settled_model(lab, documents):
    """With the tunnel addresses that the hosts claim, once every host knows them."""
    is_tunnelled = model(documents).routing.pools[0].tunnel_mode == "Always"
    hosts = lab.network.topology.hosts.values()
    eventually(lambda: all(has_its_tunnel(host.network, is_tunnelled) for host in hosts))
    stored = lab.admin.get("Tunnel")
    lab.await_revision(stored.revision)
    for host in hosts if is_tunnelled else ():
        eventually(lambda host=host: sum(r.table == 4082 for r in host.network.routes.all()) == 2)
    cluster = model([*documents, *(Document.from_json(one.document) for one in stored.objects)])
    cluster.routers = frozenset({ROUTER})
    return cluster


def to_behind(cluster, flow):
    address = BEHIND[flow.via.node][flow.version == 6]
    return replace(flow, destination=cluster.end(address))


def observable(cluster, flow):
    """The prober cannot tell that a masqueraded datagram arrived, if its answer is lost."""
    routing, version = cluster.routing, flow.version
    if routing.masquerader(flow.source, version) and routing.is_outside(flow.destination, version):
        is_at_risk = any(policy.do_not_track for policy in cluster.policies)
        return replace(flow, protocol=TCP) if is_at_risk else flow
    return to_behind(cluster, flow) if flow.via else flow


def probe_for(lab, behind, cluster, flow):
    routing = cluster.routing
    if flow.via:
        probe = lab.network.prepare(replace(flow, destination=flow.source), routing)
        there = NetnsAddress(behind[flow.via.node], flow.destination.address(flow.version))
        return replace(probe, destination=there)
    probe = lab.network.prepare(flow, routing)
    if flow.source.is_host and routing.is_tunnelled(flow.source, flow.destination, flow.version):
        address = routing.through_tunnel(flow.source).address(flow.version)
        return replace(probe, source=probe.source._replace(address=address))
    return probe


def kind_of(cluster, judged):
    flow = judged.flow
    if flow.via:
        return "transit"
    if judged.delivered.destination != flow.destination:
        return "published"
    if cluster.routing.is_tunnelled(flow.source, flow.destination, flow.version):
        return "tunnelled"
    if flow.source.is_container and flow.destination.is_host:
        return "container to host"
    return "to a container" if flow.destination.is_container else "other"


def compare(open_lab, backend, seeds):
    previous = documents_of(whole_hosts(seeds[0]))
    counts = Counter()
    with open_lab(previous, f"--backend={backend}") as lab:
        behind = {node: add_machine_behind(lab.network.topology, node) for node in BEHIND}
        # A lab leaves the pools out.
        previous = [one for one in previous if one.key.kind != "IPPool"]
        for seed in seeds:
            documents = documents_of(whole_hosts(seed))
            lab.apply(*difference(previous, documents))
            cluster, previous = settled_model(lab, documents), documents
            flows = host_flows(cluster, seed, PROBES_A_CLUSTER)
            flows = [observable(cluster, flow) for flow in flows]
            # Each has a source port of its own, so that NAT does not make two of them one.
            flows = [replace(flow, source_port=20_000 + n) for n, flow in enumerate(flows)]
            verdicts = [verdict(cluster, flow) for flow in flows]
            seen = lab.network.prober.probe([probe_for(lab, behind, cluster, f) for f in flows])
            wrong = wrongly_judged(cluster, verdicts, seen)
            assert not wrong, f"seed {seed}, {len(wrong)} wrong:\n" + "\n".join(wrong[:10])
            counts.update((kind_of(cluster, one), one.allowed) for one in verdicts)
    print(dict(counts))
    assert len(counts) == 12, "each kind of flow was both allowed and denied"


def test_a_few_clusters(open_lab):
    compare(open_lab, "nftables", range(4))


@pytest.mark.heavy
@pytest.mark.timeout(0)
@pytest.mark.parametrize("backend", BACKENDS)
def test_many_clusters(open_lab, backend):
    first = size("RIPSTOP_SEED", 100)
    count = size("RIPSTOP_PROBES", 1800) // PROBES_A_CLUSTER
    compare(open_lab, backend, range(first, first + count))
