"""What a host endpoint's policy leaves of SSH's failsafe.

The failsafe is for people who forgot SSH. An Allow or a Pass that names its port takes the port
over, and then there is no failsafe. Otherwise only a Deny that names the port, or the source's
addresses, can stop SSH: other denies and the tiers' defaults are passed over.
"""

from itertools import filterfalse
from typing import NamedTuple

from ripstop.host.policies import Policy, PolicyRule
from ripstop.host.state import DesiredState
from ripstop.host.tiers import PolicyList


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


def ssh_policies(desired: DesiredState, interface: str) -> PolicyList:
    """A host endpoint's ingress as one list, without the policies that cannot be enforced.

    These go on judging SSH while the endpoint is in error, or any error would undo a restriction.
    """
    host, problem = desired.hosts[interface], desired.policy_problem
    early = (tier._replace(passes=True) for tier in host.untracked.ingress + host.pre_dnat.ingress)
    tiers = (
        tier._replace(policies=tuple(filterfalse(problem, tier.policies)))
        for tier in (*early, *host.normal.ingress)
    )
    profiles = tuple(filterfalse(problem, host.normal.profiles))
    return PolicyList(tuple(tier for tier in tiers if tier.policies), (), profiles)


def ssh_failsafes(desired: DesiredState, interface: str) -> tuple[SshFailsafe, ...]:
    """Of a host endpoint, for the ports that are not taken over."""
    ports, host, policies = desired.settings.ssh_ports, desired.hosts[interface], desired.policies
    if not ports:
        return ()
    usable = ssh_policies(desired, interface)
    governing = [policies[key] for tier in usable.ingress for key in tier.policies]
    profiles = [policies[key] for key in usable.profiles]
    reachable = governing + profiles * all(tier.passes for tier in usable.ingress)
    denies = [rule for policy in governing + profiles for rule in policy.aimed_denies]
    broken = [policies.get(key) for key in filter(desired.policy_problem, host.keys())]
    kept = []
    for port in ports:
        names = tuple(name for name, number in host.tcp_ports if number == port)
        if all(policy.taken_ports.isdisjoint((port, *names)) for policy in reachable):
            aimed = [rule for rule in denies if rule.is_aimed_at(port, names)]
            # A Deny for all the rest must not outlive the Allow that came before it.
            shuts_out = any(not rule.names_sources for rule in aimed) and any(
                _may_admit(policy, port) for policy in broken
            )
            kept.append(SshFailsafe(port, names, is_narrowed=bool(aimed) and not shuts_out))
    return tuple(kept)


def _may_admit(policy: Policy | None, port: int) -> bool:
    if policy is None or policy.problem:
        return True
    return any(
        rule.action in ("allow", "pass") and rule.may_match_tcp(port) for rule in policy.ingress
    )
