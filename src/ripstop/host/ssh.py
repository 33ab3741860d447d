"""What a host endpoint's policy leaves of SSH's failsafe.

The failsafe is for people who forgot SSH. An Allow or a Pass that names its port takes the port
over, and then there is no failsafe. Otherwise only a Deny that names the port, or the source's
addresses, can stop SSH: other denies and the tiers' defaults are passed over.
"""

from typing import NamedTuple

from ripstop.host.policies import PolicyRule
from ripstop.host.state import DesiredState


class SshFailsafe(NamedTuple):
    port: int
    names: tuple[str, ...] = ()
    """What the endpoint calls the port."""
    is_narrowed: bool = False
    """Some Deny beats it."""

    def heeds(self, rule: PolicyRule) -> bool:
        if rule.action == "deny":
            return rule.is_aimed_at(self.port, self.names)
        return rule.action != "log" and rule.may_match_tcp(self.port)


def ssh_failsafes(desired: DesiredState, interface: str) -> tuple[SshFailsafe, ...]:
    """Of a host endpoint, for the ports that are not taken over. A broken one has no rules."""
    ports, host, policies = desired.settings.ssh_ports, desired.hosts[interface], desired.policies
    if not ports or interface in desired.problems:
        return tuple(map(SshFailsafe, ports))
    tiers = host.untracked.ingress + host.pre_dnat.ingress + host.normal.ingress
    governing = [policies[key] for tier in tiers for key in tier.policies]
    profiles = [policies[key] for key in host.normal.profiles]
    reachable = governing + profiles * all(tier.passes for tier in host.normal.ingress)
    kept = []
    for port in ports:
        names = tuple(name for name, number in host.tcp_ports if number == port)
        if all(policy.taken_ports.isdisjoint((port, *names)) for policy in reachable):
            denies = (rule for policy in governing + profiles for rule in policy.aimed_denies)
            is_narrowed = any(rule.is_aimed_at(port, names) for rule in denies)
            kept.append(SshFailsafe(port, names, is_narrowed))
    return tuple(kept)
