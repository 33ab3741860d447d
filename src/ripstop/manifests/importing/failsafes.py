"""Allows for what Ripstop keeps open by itself, where the other firewall did not."""

from collections.abc import Iterable

from ripstop.manifests.importing.firewall import VERSIONS, Action, Effect, Firewall, Rule
from ripstop.manifests.importing.match import Match
from ripstop.policy.failsafes import DEFAULT_FAILSAFES, Failsafe
from ripstop.policy.network import ICMPV6, TCP, Icmp, PortRange, protocol_name
from ripstop.policy.policies import Direction


def allow_for_failsafes(firewall: Firewall, ssh_ports: Iterable[int]) -> None:
    for port in sorted(ssh_ports):
        _take_ssh_over(firewall, port)
    for (direction, version), rules in firewall.rules.items():
        if direction is Direction.INGRESS and rules[-1].action is Action.ALLOW:
            message = f"IPv{version} that no rule denies is let in, as it was"
            firewall.differs(rules[-1].origin, Effect.NOTE, message)
        fixed = [f for f in DEFAULT_FAILSAFES if f.direction is direction and not f.is_ssh]
        for rule in rules:
            for failsafe in fixed if rule.action is not Action.ALLOW else ():
                if _is_about(rule.match, failsafe):
                    what = f"{protocol_name(failsafe.protocol)}/{failsafe.port}"
                    message = f"a failsafe keeps {what} open, whatever the rules say"
                    firewall.differs(rule.origin, Effect.OPENS, message)
        discovery = [failsafe for failsafe in fixed if failsafe.protocol == ICMPV6]
        rules[:] = [r for r in rules if not any(_is_about(r.match, each) for each in discovery)]
        if any(rule.action is not Action.ALLOW for rule in rules):
            message = "loopback, DHCP, neighbour discovery and DNS lookups are always open"
            firewall.differs(firewall.origin, Effect.NOTE, message)
            if direction is Direction.INGRESS:
                message = (
                    "these rules also judge the ports that Docker and podman publish, so allow "
                    "those that must stay open; `ripstop exposed` lists them"
                )
                firewall.differs(firewall.origin, Effect.NOTE, message)


def _is_about(match: Match, failsafe: Failsafe) -> bool:
    if failsafe.protocol == ICMPV6:
        return match.protocol == ICMPV6 and match.icmp in (
            Icmp(failsafe.port),
            Icmp(failsafe.port, 0),
        )
    return match.names_port(failsafe.protocol, failsafe.port)


def _take_ssh_over(firewall: Firewall, port: int) -> None:
    """SSH's failsafe lets everybody in until a rule names the port, so one must."""
    ssh = Match(TCP, ports=(PortRange(port, port),))
    lists = [firewall.rules[Direction.INGRESS, version] for version in VERSIONS]
    about_ssh = [rule for rules in lists for rule in rules if rule.match & ssh]
    admitting = [rule for rule in about_ssh if rule.action is Action.ALLOW]
    is_open_to_all = admitting == about_ssh and not any(rule.rate for rule in admitting)
    if is_open_to_all or any(rule.match.names_port(TCP, port) for rule in admitting):
        return
    comment = "names SSH's port, which a failsafe would otherwise open to all"
    for rules in lists:
        for place, rule in enumerate(rules):
            if rule.action is Action.ALLOW and (both := rule.match & ssh):
                rules.insert(place, Rule(rule.action, both, rule.origin, comment, rule.rate))
                break
        if not admitting:
            rules.insert(-1, rules[-1]._replace(match=ssh, comment=comment))
    if not admitting:
        message = f"no rule allows SSH's port {port}, so nobody can log in; see `ripstop allow ssh`"
        firewall.differs(firewall.origin, Effect.NOTE, message)
