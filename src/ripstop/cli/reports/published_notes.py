"""Where a host's rule does not hold for a published port, since the workload's policy decides."""

import shlex
from collections.abc import Iterable, Iterator
from ipaddress import ip_network
from itertools import product

from ripstop.manifests.one_line import OneLineRule
from ripstop.manifests.one_line_words import Ports, ports_as_text
from ripstop.manifests.rule_list.listing import Listed
from ripstop.manifests.rule_list.overlap import ports_overlap
from ripstop.policy.cluster import Cluster
from ripstop.policy.flow import End, Flow
from ripstop.policy.inventory import HostEndpoint, PublishedPort
from ripstop.policy.network import Address, PortRange
from ripstop.policy.policies import Action, Direction
from ripstop.policy.verdict import verdict

_STRANGERS = ip_network("203.0.113.0/24"), ip_network("2001:db8::/32")


def overruled(cluster: Cluster, rules: Iterable[Listed]) -> Iterator[str]:
    """Each note rests on the verdict for one sender whom the rule denies."""
    hosts = [each for each in cluster.entities if isinstance(each.endpoint, HostEndpoint)]
    for listed in rules:
        rule = listed.rule
        if not rule or rule.admits or rule.out or rule.is_default or rule.source.selector:
            continue
        selected = (each.endpoint for each in hosts if rule.selector.matches(each.labels))
        for node in sorted({each.node for each in selected if each}):
            for port, workload in cluster.routing.published_on(node):
                outer = Ports(port.protocol, PortRange(port.host_port, port.host_port))
                if ports_overlap(rule.ports, [outer]) and _gets_in(cluster, rule, port, workload):
                    inner = Ports(port.protocol, PortRange(port.port, port.port))
                    source = f" --from {shlex.quote(rule.source.text)}" * bool(rule.source)
                    yield (
                        f"{listed} does NOT close {ports_as_text([outer])} on {node}: that port "
                        f"leads to {workload.name}, whose own policy decides; to close it, run: "
                        f"ripstop {rule.action} {ports_as_text([inner])}{source} --to ITS-LABELS, "
                        "with --before if a rule allows it"
                    )


def _gets_in(cluster: Cluster, rule: OneLineRule, port: PublishedPort, workload: End) -> bool:
    facts = cluster.facts.get(workload.node)
    for own, sender in product(
        facts.interfaces if facts else (), _senders(cluster, rule, workload)
    ):
        is_named = not rule.local.nets or any(own in net for net in rule.local.nets)
        if own.version != sender.version or not (is_named and port.is_at(own, own.version)):
            continue
        host = cluster.directory.host_at(workload.node, own)
        source = cluster.end(str(sender))
        flow = Flow(source, host, port.protocol, port.host_port, ip_version=own.version)
        answer = verdict(cluster, flow)
        deciders = (each.decided_by for each in answer.checks if each.entity == workload.entity)
        if answer and any(each and each[0].key.kind != "Profile" for each in deciders):
            return True
    return False


def _senders(cluster: Cluster, rule: OneLineRule, workload: End) -> set[Address]:
    """One from each network that both the rule names and the workload's policy may allow."""
    tiers = cluster.tiers_for(workload.entity, Direction.INGRESS) if workload.entity else ()
    own = (each for _, policies in tiers for policy in policies for each in policy.ingress)
    found: set[Address] = set()
    for allowed in (each.source.nets for each in own if each.action is Action.ALLOW):
        pairs = product(allowed or rule.source.nets or _STRANGERS, rule.source.nets or [None])
        for one, other in pairs:
            if other is None or (one.version == other.version and one.overlaps(other)):
                net = other if other and other.prefixlen > one.prefixlen else one
                found.add(net[net.num_addresses // 2])
    return found
