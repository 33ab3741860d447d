"""Ports that are open only to some, which a change of one-line rules must not open to all."""

from collections.abc import Iterator

from ripstop.manifests.one_line_words import Ports
from ripstop.policy.cluster import Cluster
from ripstop.policy.entities import Entity
from ripstop.policy.failsafes import Failsafe
from ripstop.policy.inventory import HostEndpoint
from ripstop.policy.network import PortRange
from ripstop.policy.policies import ANYONE, Action, Direction, Policy, Rule


def is_restricted(rule: Rule, direction: Direction = Direction.INGRESS) -> bool:
    """Whether it holds only for some peers, or on some interfaces."""
    peer = rule.source if direction is Direction.INGRESS else rule.destination
    names_peers = peer.nets or peer.not_nets or peer.domains or peer.service
    has_selector = peer.selector is not None or peer.not_selector is not None
    return bool(names_peers) or has_selector or rule.names_interfaces


def named_ports(rule: Rule) -> list[Ports]:
    """A port's name may stand for any number."""
    ranges = (each if isinstance(each, PortRange) else None for each in rule.destination.ports)
    return [Ports(rule.protocol, each) for each in ranges] if rule.protocol else []


def restricts_ssh(policy: Policy, failsafe: Failsafe, host: Entity) -> bool:
    """Whether it takes the port over from the failsafe, and opens it only to some."""
    taking = (rule for rule in policy.ingress if failsafe.is_taken_by(rule, host))
    applies = not policy.staged and policy.selector.matches(host.labels)
    return applies and any(map(is_restricted, taking))


def _closes_ssh(rule: Rule, failsafe: Failsafe, host: Entity) -> bool:
    is_for_all = rule.source == ANYONE and not (rule.names_interfaces or rule.destination.nets)
    return rule.action is Action.DENY and is_for_all and not failsafe.passes_over(rule, host)


def open_ssh_failsafes(cluster: Cluster) -> Iterator[tuple[Entity, Failsafe]]:
    """Those that are in force, and that no Deny closes to everybody."""
    for host in (each for each in cluster.entities if isinstance(each.endpoint, HostEndpoint)):
        tiers = cluster.tiers_for(host, Direction.INGRESS)
        rules = [rule for _, policies in tiers for policy in policies for rule in policy.ingress]
        for failsafe in cluster.failsafes_of(host):
            if failsafe.is_ssh and not any(_closes_ssh(rule, failsafe, host) for rule in rules):
                yield host, failsafe
