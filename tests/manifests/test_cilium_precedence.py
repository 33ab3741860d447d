"""Verdicts that the tests of Cilium's own policy package expect, in both directions."""

import pytest

from ripstop.policy import explain
from tests.support.manifests import cluster_of, doc, pod

INVENTORY = (
    pod("shop/app", "{app: app}", ips=["10.0.0.1"]),
    pod("shop/peer", "{app: peer}", ips=["10.0.0.2"]),
    pod("shop/other", "{app: other}", ips=["10.0.0.3"]),
    pod("shop/agent", "{app: agent}", "{hostNetwork: true}"),
)
PEER, OTHER, HOST = "shop/peer", "shop/other", "shop/agent"
ONE, NEIGHBOUR, FAR = "198.51.100.7", "198.51.100.8", "203.0.113.9"

# `<` stands for `from` or `to`.
BY_LABEL = "<Endpoints: [{matchLabels: {app: peer}}]"
ADDRESS, NETWORK = f"<CIDR: [{ONE}/32]", "<CIDRSet: [{cidr: 198.51.100.0/24}]"
ALL, WORLD = "<Entities: [all]", "<Entities: [world]"


def on(first, last=0, protocol="TCP"):
    end = f", endPort: {last}" if last else ""
    return f"toPorts: [{{ports: [{{port: '{first}'{end}, protocol: {protocol}}}]}}]"


def allow(*fields, isolates=True):
    return "", ", ".join(fields), isolates


def deny(*fields):
    return "Deny", ", ".join(fields), True


# The policies, what passes, and what does not. An end alone is tried on tcp/80.
CASES = {
    "a deny of the world beats an allowed address": (
        [allow(ALL), allow(ADDRESS), deny(WORLD)],
        [PEER, HOST],
        [ONE, FAR],
    ),
    "a denied network beats an allowed address in it": (
        [allow(ADDRESS), deny(NETWORK)],
        [],
        [ONE, NEIGHBOUR],
    ),
    "a denied address is a hole in an allowed network": (
        [allow(NETWORK), deny(ADDRESS)],
        [NEIGHBOUR],
        [ONE, FAR],
    ),
    "a deny of one port of any protocol leaves the other ports": (
        [allow(ADDRESS), deny(WORLD, on(443, protocol="ANY"))],
        [ONE, f"{ONE} udp 444"],
        [f"{ONE} tcp 443", f"{ONE} udp 443", f"{ONE} sctp 443"],
    ),
    "a denied address beats an allow that names a port": (
        [allow(NETWORK, on(80, protocol="ANY")), deny(ADDRESS)],
        [NEIGHBOUR, f"{NEIGHBOUR} sctp 80"],
        [ONE, f"{NEIGHBOUR} tcp 81"],
    ),
    "an exception to a deny is left to the allows": (
        [
            allow("<CIDR: [0.0.0.0/0]"),
            deny(f"<CIDRSet: [{{cidr: 198.51.100.0/24, except: [{ONE}/32]}}]"),
        ],
        [ONE, FAR],
        [NEIGHBOUR],
    ),
    "a denied range covers an allowed port": (
        [allow(BY_LABEL, on(80)), deny(BY_LABEL, on(20, 500))],
        [],
        [PEER, f"{PEER} tcp 501"],
    ),
    "a denied port is a hole in an allowed range": (
        [allow(BY_LABEL, on(20, 500)), deny(BY_LABEL, on(80))],
        [f"{PEER} tcp {port}" for port in (20, 79, 81, 500)],
        [PEER, f"{PEER} tcp 501"],
    ),
    "a deny of port 0 covers every port": (
        [allow(BY_LABEL, on(20, 500)), deny(BY_LABEL, on(0))],
        [],
        [PEER, f"{PEER} tcp 500"],
    ),
    "an allow of port 0 opens all but a denied range": (
        [allow(BY_LABEL, on(0)), deny(BY_LABEL, on(20, 500))],
        [f"{PEER} tcp 501", f"{PEER} tcp 65535"],
        [PEER, f"{PEER} tcp 500"],
    ),
    "a deny alone isolates": ([deny(BY_LABEL)], [], [PEER, OTHER, FAR]),
    "an allow that does not isolate closes nothing": (
        [allow(BY_LABEL, isolates=False)],
        [PEER, OTHER, FAR],
        [],
    ),
    "one policy that isolates is enough": (
        [allow(BY_LABEL, isolates=False), allow(ADDRESS)],
        [PEER, ONE],
        [OTHER, FAR],
    ),
    "a rule with a port does not narrow one without": (
        [allow("<Endpoints: [{}]"), allow(on(80))],
        [PEER, f"{PEER} tcp 90"],
        [],
    ),
    "ports with no peer are open to all": ([allow(on(80))], [PEER, HOST, FAR], [f"{PEER} tcp 90"]),
    "an empty list allows nobody": ([allow("<Endpoints: []", on(80))], [], [PEER, HOST, FAR]),
    "an empty list denies nobody": ([allow(ALL), deny("<Endpoints: []", on(80))], [PEER, FAR], []),
    "the world has no pod or host": ([allow(WORLD)], [FAR], [PEER, HOST]),
    "the cluster has pods and hosts": ([allow("<Entities: [cluster]")], [PEER, HOST], [FAR]),
    "entities add up": ([allow("<Entities: [host, world]")], [HOST, FAR], [PEER]),
    "the entity none is nobody": ([allow("<Entities: [none]")], [], [PEER, HOST, FAR]),
}


@pytest.mark.parametrize(("direction", "prefix"), [("ingress", "from"), ("egress", "to")])
@pytest.mark.parametrize("case", CASES)
def test_verdicts(case, direction, prefix):
    rules, passing, stopped = CASES[case]
    policies = [
        doc(
            "CiliumNetworkPolicy",
            f"shop/p{number}",
            "endpointSelector: {matchLabels: {app: app}}\n"
            f"{direction}{section}: [{{{fields.replace('<', prefix)}}}]\n"
            + ("" if isolates else f"enableDefaultDeny: {{{direction}: false}}"),
        )
        for number, (section, fields, isolates) in enumerate(rules)
    ]
    cluster = cluster_of(*INVENTORY, *policies)

    def passes(traffic, is_inward):
        end, protocol, port = f"{traffic} tcp 80".split()[:3]
        ends = (end, "shop/app") if is_inward else ("shop/app", end)
        return explain(cluster, *ends, protocol, int(port))

    assert [each for each in passing + stopped if passes(each, direction == "ingress")] == passing
    assert all(passes(each, direction != "ingress") for each in stopped)
