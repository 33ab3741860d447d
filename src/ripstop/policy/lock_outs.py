"""Whether a change shuts out the people who are logged in to a host by SSH."""

from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from ripstop.policy.cluster import Cluster
from ripstop.policy.facts import HostFacts, Login
from ripstop.policy.flow import Flow
from ripstop.policy.network import TCP, Address
from ripstop.policy.verdict import verdict

_MAX_NAMED = 3


class LockOut(NamedTuple):
    host: str
    logins: tuple[Login, ...]

    def __str__(self) -> str:
        named = [f"{each.user} from {each.source}".strip() for each in self.logins[:_MAX_NAMED]]
        more = f" and {len(self.logins) - _MAX_NAMED} more" * (len(self.logins) > _MAX_NAMED)
        who = ", ".join(named) + more
        return f"this shuts out everybody who is logged in to {self.host} by SSH ({who})"


def may_log_in(cluster: Cluster, node: str, login: Login) -> bool:
    """Whether the same connection would be let in again."""
    ends = cluster.end(str(login.source)), cluster.directory.host_at(node, login.address)
    flow = Flow(*ends, TCP, login.port, login.source_port, ip_version=login.address.version)
    return verdict(cluster, flow).allowed


def _ways_in(facts: HostFacts) -> tuple[Login, ...]:
    """A login from the host itself is none."""
    return tuple(each for each in facts.logins if each.source not in facts.interfaces)


def without_tunnel(
    hosts: Mapping[str, HostFacts], sources: Container[Address]
) -> Iterator[LockOut]:
    """If these addresses lose their tunnel, which an encrypted host needs whatever its policy."""
    for node, facts in sorted(hosts.items()):
        logins = _ways_in(facts)
        if facts.encrypted and logins and all(each.source in sources for each in logins):
            yield LockOut(node, logins)


def lock_outs(old: Cluster, new: Cluster) -> Iterator[LockOut]:
    """A login that the old policy denies too is not this change's doing."""
    for node, facts in sorted(new.facts.items()):
        logins = _ways_in(facts)
        if facts.audits or any(may_log_in(new, node, each) for each in logins):
            continue
        if lost := tuple(each for each in logins if may_log_in(old, node, each)):
            yield LockOut(node, lost)
