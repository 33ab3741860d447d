"""Seeded random clusters as `up`, `join` and the runtimes make them, and flows that try them.

They have containers, published ports, and pools with VXLAN and outgoing NAT. Every seed gives the
same workloads, addresses and interfaces, so all fit one lab.
"""

import random
from dataclasses import replace

from ripstop.policy.flow import Flow
from ripstop.policy.network import TCP, UDP
from tests.support.lab import describe
from tests.support.random_cluster import OUTSIDE_ADDRESSES, random_cluster
from tests.support.random_policies import CALICO, PORTS, document

POOLS = {"four": "100.96.0.0/16", "six": "fd00:96::/64"}
_WORKLOADS = 8


def whole_hosts(seed):
    chance = random.Random(f"whole hosts {seed}")
    shape = {"policies": chance.choice((2, 4, 8)), "tiers": chance.choice((1, 2))}
    drawn = random_cluster(
        seed, workloads=_WORKLOADS, host_endpoints=True, kubernetes=False, **shape
    )
    free = {node: chance.sample(PORTS, len(PORTS)) for node in ("host-0", "host-1")}
    for index, workload in enumerate(one for one in drawn if one["kind"] == "WorkloadEndpoint"):
        workload["metadata"]["namespace"] = f"ns{index % 3}"
        if chance.random() < 0.75:
            workload["metadata"]["annotations"] = {"ripstop/runtime": "run"}
        if chance.random() < 0.8:
            node = workload["spec"]["node"]
            workload["spec"]["ports"].append(_published(chance, node, free[node].pop()))
    for host in (one for one in drawn if one["kind"] == "HostEndpoint"):
        if chance.random() < 0.5:
            host["metadata"]["labels"]["ripstop/host"] = host["spec"]["node"]
            host["metadata"]["annotations"] = {"ripstop/loopback": "open"}
            host["spec"] |= {"interfaceName": "*", "profiles": ["projectcalico-default-allow"]}
    return [*drawn, _host_policy(chance), *_pools(chance.choice(("Always", "Always", "Never")))]


def tunnels():
    """What the hosts claim for themselves in a live cluster."""
    addresses = ([f"100.96.7.{n + 1}", f"fd00:96::7:{n + 1}"] for n in range(2))
    return [
        document("ripstop/v1", "Tunnel", f"host-{n}", {"addresses": own})
        for n, own in enumerate(addresses)
    ]


def _published(chance, node, host_port):
    port = {"protocol": chance.choice(("TCP", "TCP", "UDP")), "port": chance.choice(PORTS)}
    own = f"192.0.2.{int(node[-1]) + 1}"
    address = chance.choice(("", "", "", "", "0.0.0.0", "::", "127.0.0.1", own))
    return port | {"hostPort": host_port} | ({"hostIP": address} if address else {})


def _host_policy(chance):
    sources = ({}, {"selector": "has(host)"}, {"selector": "!has(host)"}, {"nets": [POOLS["four"]]})
    destinations = ({}, {}, {"selector": "has(host)"}, {"nets": ["192.0.2.1/32"]})
    rules = [
        {
            "action": "Allow",
            "protocol": protocol,
            "source": dict(chance.choice(sources)),
            "destination": {"ports": chance.sample(PORTS, 3), **chance.choice(destinations)},
        }
        for protocol in ("TCP", "TCP", "TCP", "UDP", "UDP")
    ]
    spec = {"selector": "has(host)", "order": chance.choice((1, 5000)), "ingress": rules}
    return document(CALICO, "GlobalNetworkPolicy", "host-ports", spec)


def _pools(mode):
    return [
        document(CALICO, "IPPool", name, {"cidr": cidr, "vxlanMode": mode, "natOutgoing": True})
        for name, cidr in POOLS.items()
    ]


def host_flows(cluster, seed, count):
    """Distinct TCP and UDP flows, many of them to published ports, and some in transit."""
    chance = random.Random(f"host flows {seed}")
    hosts, workloads = list(cluster.hosts.values()), list(cluster.workloads.values())
    workloads = [end for end in workloads if not end.is_host and end.node]
    flows = {}
    while len(flows) < count:
        version = chance.choice((4, 6))
        outside = [cluster.end(address) for address in OUTSIDE_ADDRESSES[version]]
        source = chance.choice(chance.choice((hosts, workloads, workloads, outside, outside)))
        destination = chance.choice(
            chance.choice((hosts, hosts, hosts, workloads, workloads, outside))
        )
        protocol, port = chance.choice((TCP, TCP, UDP)), chance.choice(PORTS)
        flow = Flow(source, destination, protocol, port, ip_version=version)
        there = [end.entity.endpoint for end in workloads if end.node == destination.node]
        published = [each for workload in there for each in workload.published]
        if published and chance.random() < 0.6:
            each = chance.choice(published)
            port = each.host_port if destination.is_host else each.port
            flow = replace(flow, protocol=each.protocol, port=port)
        if not source.node and not destination.node:
            flow = replace(flow, via=chance.choice(hosts))
        if source.name != destination.name:
            flows[describe(flow)] = flow
    return list(flows.values())
