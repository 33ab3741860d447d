"""Where the host's policy judges containers. Pods keep Calico's verdicts, and skip all this."""

from ripstop.host.ip_sets import IpSet, MemberType
from ripstop.host.state import DesiredState
from ripstop.messages.names import INTERNAL_ADDRESSES
from ripstop.rules.compiler.endpoint_chains import HOST_TO_CONTAINER, UNDECIDED, UNDECIDED_REPLY
from ripstop.rules.compiler.hosts import Hosts
from ripstop.rules.compiler.nat import in_cluster
from ripstop.rules.compiler.nesting import flattened
from ripstop.rules.compiler.outcomes import Outcomes
from ripstop.rules.compiler.workloads import CONTAINER_TO_HOST
from ripstop.rules.form import (
    Chain,
    Connection,
    Goto,
    InSet,
    Key,
    Match,
    Reason,
    Set,
    Side,
    Stage,
    State,
    Statement,
    rule,
)
from ripstop.rules.ruleset import Ruleset


def put_container_chains(
    ruleset: Ruleset, desired: DesiredState, hosts: Hosts, not_admitted: tuple[Match, ...]
) -> None:
    """The chains that every container's own chains call."""
    own_ports = hosts.own_ports()
    ruleset.put(
        CONTAINER_TO_HOST, Chain(Stage.FILTER, (rule(Goto(own_ports)),) if own_ports else ())
    )
    ruleset.put(UNDECIDED, _undecided(ruleset, desired, hosts, not_admitted, Side.SOURCE))
    if desired.settings.cut_established:
        hosts = hosts.for_replies()
        own_ports = hosts.own_ports()
        rules = (rule(*not_admitted, Goto(own_ports)),) if own_ports else ()
        ruleset.put(HOST_TO_CONTAINER, Chain(Stage.FILTER, rules))
        undecided = _undecided(ruleset, desired, hosts, not_admitted, Side.DESTINATION)
        ruleset.put(UNDECIDED_REPLY, undecided)


def _undecided(
    ruleset: Ruleset,
    desired: DesiredState,
    hosts: Hosts,
    not_admitted: tuple[Match, ...],
    client: Side,
) -> Chain:
    published = hosts.published_ports()
    members = desired.ip_sets.get(INTERNAL_ADDRESSES, IpSet()).part(
        ruleset.family, MemberType.ADDRESS
    )
    unpooled = ruleset.put("unpooled", Set(Key.ADDRESS, dict(members)))
    is_published = Connection(State.DNAT)
    rules = (
        *([rule(is_published, *not_admitted, Goto(published))] if published else []),
        rule(is_published, Statement.RETURN),
        rule(in_cluster(ruleset, desired.pools, client), Statement.RETURN),
        rule(InSet(unpooled, Key.ADDRESS, client), Statement.RETURN),
        rule(Outcomes(ruleset, desired.settings).drop(Reason.UNPUBLISHED)),
    )
    return Chain(Stage.FILTER, flattened(ruleset, rules))
