"""Host policies that collide with the failsafes."""

from collections.abc import Iterator

from ripstop.analysis.bitsets import members, union
from ripstop.analysis.warnings.context import (
    CheckContext,
    admits_port,
    matches_any_address,
    remote_peer,
)
from ripstop.analysis.warnings.findings import Code, Finding
from ripstop.analysis.wording import some_of
from ripstop.policy.base import Object
from ripstop.policy.network import TCP, PortRange, protocol_name
from ripstop.policy.policies import Action, Direction, Policy, Rule

_SSH_PORT = 22


def _is_for_hosts(context: CheckContext, policy: Policy) -> bool:
    if context.hosts:
        return bool(context.subjects(policy) & context.hosts)
    return policy.apply_on_forward


def denied_failsafes(context: CheckContext) -> Iterator[Finding]:
    """Only rules that name the port: a final Deny of everything else is not aimed at it."""
    for policy, direction, rule in context.rules():
        if rule.action is not Action.DENY or not rule.destination.ports:
            continue
        if not isinstance(policy, Policy) or not _is_for_hosts(context, policy):
            continue
        nets = remote_peer(rule, direction).nets
        kept = {
            f"{protocol_name(each.protocol)}/{each.port}": None
            for each in context.cluster.failsafes
            if each.direction is direction
            and not each.is_ssh
            and admits_port(rule, each.protocol, each.port)
            and (not each.net or not nets or any(each.net.overlaps(net) for net in nets))
        }
        if kept:
            yield Finding(
                rule.origin,
                Code.FAILSAFE,
                f"{direction} rule {rule.number} of {policy.key} denies {some_of(list(kept))}, "
                "but on a host a failsafe allows that before any policy is asked",
                "to close the port, narrow the agent's failsafes",
            )


def _may_admit_ssh(rule: Rule) -> bool:
    return admits_port(rule, TCP, _SSH_PORT, ("ssh",))


def _must_match_ssh(rule: Rule) -> bool:
    any_address = matches_any_address(rule.source) and matches_any_address(rule.destination)
    return any_address and not rule.names_interfaces and admits_port(rule, TCP, _SSH_PORT)


def _denies_ssh(culprit: Object) -> bool:
    """By name, and from everywhere."""
    return isinstance(culprit, Policy) and any(
        rule.action is Action.DENY and _must_match_ssh(rule)
        for rule in culprit.ingress
        if PortRange(_SSH_PORT, _SSH_PORT) in rule.destination.ports
    )


def lock_outs(context: CheckContext) -> Iterator[Finding]:
    admitted_early = union(
        context.subjects(policy)
        for policy in context.cluster.policies
        if (policy.pre_dnat or policy.do_not_track) and not policy.staged
        if any(rule.action is Action.ALLOW and _may_admit_ssh(rule) for rule in policy.ingress)
    )
    hosts = context.hosts & ~admitted_early
    denied: list[tuple[Object, int]] = []
    for policy in context.cluster.policies:
        early = (policy.pre_dnat or policy.do_not_track) and not policy.staged
        if early and any(r.action is Action.DENY and _must_match_ssh(r) for r in policy.ingress):
            denied.append((policy, context.subjects(policy) & hosts))
            hosts &= ~context.subjects(policy)
    denied += context.denied_endpoints(hosts, Direction.INGRESS, _may_admit_ssh, _must_match_ssh)
    for culprit, victims in denied:
        if victims and context.cluster.policies:
            cause = f"with {culprit.key}" if isinstance(culprit, Policy) else "in these files"
            endpoints = (context.entities[index] for index in members(victims))
            failsafes = (each for one in endpoints for each in context.cluster.failsafes_of(one))
            is_closed = not any(each.is_ssh for each in failsafes) or _denies_ssh(culprit)
            outcome = "only the failsafe keeps you from being locked out"
            yield Finding(
                culprit.origin,
                Code.LOCK_OUT,
                f"{cause}, no rule allows SSH (tcp/{_SSH_PORT}) into host endpoint "
                f"{context.names(victims)}; {'nobody can log in' if is_closed else outcome}",
                "allow the port from the addresses that you manage the host from",
            )
