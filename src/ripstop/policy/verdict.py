"""The plain evaluator. It walks tiers, policies and rules one by one, as the manual tells it."""

from dataclasses import replace
from functools import partial

from ripstop.plumbing.clock import timestamp
from ripstop.policy.backends import backends, find_service
from ripstop.policy.base import Key
from ripstop.policy.checkpoints import Checkpoint, around_dnat, checkpoints, in_transit
from ripstop.policy.cluster import Cluster
from ripstop.policy.encryption import why_not_carried
from ripstop.policy.entities import Entity
from ripstop.policy.failsafes import Failsafe
from ripstop.policy.flow import End, Flow, Stage
from ripstop.policy.inventory import HostEndpoint
from ripstop.policy.labels import NO_LABELS
from ripstop.policy.matching import Miss, misses
from ripstop.policy.network import (
    ICMP_VERSIONS,
    MAX_PORT,
    PORT_PROTOCOLS,
    TCP,
    Icmp,
    protocol_name,
    protocol_number,
)
from ripstop.policy.policies import (
    Action,
    Direction,
    Policy,
    Profile,
    Tier,
    blamed_for_default_deny,
)
from ripstop.policy.trace import Check, PolicyTrace, RuleTrace, TierTrace, Verdict

_EARLY_STAGES = (Stage.UNTRACKED, Stage.PRE_DNAT)
_VERBS = {Action.ALLOW: "allowed", Action.DENY: "denied"}
_NOT_AIMED = Miss("SSH's failsafe", "a Deny that names the port or the source", "this one")


def explain(
    cluster: Cluster, source: str, destination: str, protocol: str | int, port: int | None = None
) -> Verdict:
    """May the source open a connection to the destination? For ICMP, `port` is the type.

    A Service is reached if one of its backends is. Raises `ValueError` for an unknown name, or a
    flow that cannot exist.
    """
    sender, number = cluster.end(source), protocol_number(str(protocol))
    if service := find_service(cluster, destination):
        found = backends(cluster, service, number, str(port))
        flows = (
            (Flow(sender, end, number), int(at) if at.isdigit() else None) for end, at in found
        )
        return max((_explain(cluster, *each) for each in flows), key=bool)
    return _explain(cluster, Flow(sender, cluster.end(destination), number), port)


def _explain(cluster: Cluster, flow: Flow, port: int | None) -> Verdict:
    protocol = protocol_name(flow.protocol)
    if flow.protocol in PORT_PROTOCOLS:
        if port is None or not 1 <= port <= MAX_PORT:
            raise ValueError(f"{protocol} needs a port from 1 to {MAX_PORT}")
        flow = replace(flow, port=port)
    elif port is not None:
        if flow.protocol not in ICMP_VERSIONS or not 0 <= port <= 255:
            raise ValueError(f"{protocol} has no port or type {port}")
        flow = replace(flow, icmp=Icmp(port))
    for end in (flow.source, flow.destination):
        if end.addresses and not end.address(flow.version):
            raise ValueError(f"{end.name} has no IPv{flow.version} address")
    return verdict(cluster, flow)


def verdict(cluster: Cluster, flow: Flow) -> Verdict:
    judged = _by_policy(cluster, flow)
    if reason := why_not_carried(cluster, flow):
        check = _by_the_host(flow.destination, Stage.UNTRACKED, Action.DENY, reason)
        return replace(judged, allowed=False, checks=(check, *judged.checks))
    if ban := _banned(cluster, flow):
        return replace(judged, allowed=False, checks=(ban, *judged.checks))
    # A reply that is not tracked cannot be told from a request.
    is_untracked = any(
        (check.stage, check.direction, check.action)
        == (Stage.UNTRACKED, Direction.INGRESS, Action.ALLOW)
        for check in judged.checks
        if check.is_reply
    )
    if is_untracked and (ban := _banned(cluster, flow.reply())):
        ban = replace(ban, is_reply=True, reason=f"its reply is not tracked, and is {ban.reason}")
        return replace(judged, allowed=False, checks=(*judged.checks, ban))
    return judged


def _banned(cluster: Cluster, flow: Flow) -> Check | None:
    if not (ban := cluster.ban_on(flow.source, flow.version)):
        return None
    floating = cluster.routing.floating(flow)
    receiver = flow.via or (floating[1] if floating else flow.destination)
    is_local = bool(receiver.node) and receiver.node == flow.source.node
    if is_local or not (receiver.entity or receiver.is_host):
        return None
    failsafes = () if flow.via else cluster.failsafes_before_bans(receiver)
    if any(each.covers(Direction.INGRESS, flow) for each in failsafes):
        return None
    reason = f"banned by {ban.key}"
    reason += f" until {timestamp(ban.until_ms)}" if ban.until_ms is not None else ""
    reason += f": {ban.reason}" if ban.reason else ""
    check = _by_the_host(receiver, Stage.PRE_DNAT, Action.DENY, reason)
    return replace(check, origin=ban.origin, flow=flow, ban=ban)


def _by_policy(cluster: Cluster, flow: Flow) -> Verdict:
    if flow.via:
        return _verdict_of(flow, _transit(cluster, flow, flow.via), flow)
    source, destination, sent = flow.source, flow.destination, flow
    if floating := cluster.routing.floating(flow):
        destination = floating[0]
        sent = replace(flow, destination=destination)
    tunnelled = cluster.routing.is_tunnelled(source, destination, flow.version)
    if tunnelled and source.is_host:
        source = cluster.routing.through_tunnel(source)
        sent = replace(sent, source=source, ip_version=flow.version)
    checks = _walk(cluster, checkpoints(cluster, source, destination, tunnelled), sent)
    nodes = [destination.node, source.node]
    published = cluster.routing.translated(sent)
    if floating:
        published = replace(sent, destination=floating[1], ip_version=flow.version)
    delivered = published or _to_docker(cluster, sent)
    # What is not tracked is not translated either, and goes to the host itself.
    if delivered and not any(_is_untracked(check, destination.node) for check in checks):
        follow = _published if published else _through_docker
        checks = follow(cluster, sent, delivered, tunnelled)
        nodes = [node for node in nodes if node != destination.node]
    else:
        delivered = sent
        if cluster.is_dropped_by_own_host(source, destination):
            reason = "its agent runs with --workload-to-host drop"
            checks.append(_by_the_host(destination, Stage.NORMAL, Action.DENY, reason))
    for node in dict.fromkeys(filter(None, nodes)) if flow.protocol == TCP else ():
        checks += [
            replace(check, is_reply=True, reason=f"its reply: {check.reason}")
            for check in _handshake_reply(cluster, sent, node, checks)
        ]
    return _verdict_of(flow, checks, delivered)


def _verdict_of(flow: Flow, checks: list[Check], delivered: Flow) -> Verdict:
    allowed = all(check.action is not Action.DENY for check in checks)
    return Verdict(flow, allowed, tuple(checks), delivered)


def _transit(cluster: Cluster, flow: Flow, host: End) -> list[Check]:
    checks = _walk(cluster, in_transit(cluster, host), flow)
    if not cluster.routes(host.node, flow.version):
        reason = "the host routes only for its workloads, since it was no router before"
        checks.append(_by_the_host(host, Stage.FORWARD, Action.DENY, reason))
    return checks


def _by_the_host(host: End, stage: Stage, action: Action, reason: str) -> Check:
    entity = host.entity or Entity(Key("Node", "", host.node), NO_LABELS)
    return Check(entity, Direction.INGRESS, stage, action, reason)


def _to_docker(cluster: Cluster, flow: Flow) -> Flow | None:
    """The flow after Docker's DNAT, if it comes from another machine to a port of Docker's."""
    host, version = flow.destination, flow.version
    facts = cluster.facts.get(host.node) if host.is_host and host.node != flow.source.node else None
    for each in facts.listeners if facts else ():
        is_asked = (each.protocol, each.port) == (flow.protocol, flow.port)
        if is_asked and each.forwards_to and each.is_at(host.address(version), version):
            address, port = each.forwards_to
            # Between families, Docker's proxy takes the connection as any server would.
            if address.version == version:
                return replace(flow, destination=End(str(address), (address,)), port=port)
    return None


def _through_docker(cluster: Cluster, sent: Flow, delivered: Flow, tunnelled: bool) -> list[Check]:
    host = sent.destination
    before, after = around_dnat(cluster, sent.source, host, delivered.destination, tunnelled)
    checks = _walk(cluster, before, sent)
    checks += [_check(cluster, each, delivered) for each in after if not _is_skipped(each, checks)]
    own = host.entity and host.entity.endpoint
    if host.entity and isinstance(own, HostEndpoint) and own.generated:
        own_port = Checkpoint(host.entity, Direction.INGRESS, Stage.NORMAL)
        if not _is_skipped(own_port, checks):
            checks.append(_check(cluster, own_port, sent))
    elif host.entity and not any(_node_of(check) == host.node for check in checks):
        reason = "Docker forwards it, and no applyOnForward policy selects the host"
        checks.append(_by_the_host(host, Stage.FORWARD, Action.ALLOW, reason))
    return checks


def _published(cluster: Cluster, sent: Flow, delivered: Flow, tunnelled: bool) -> list[Check]:
    host, workload = sent.destination, delivered.destination
    before, after = around_dnat(cluster, sent.source, host, workload, tunnelled)
    checks = _walk(cluster, before, sent)
    for point in after:
        if not _is_skipped(point, checks):
            checks.append(_check(cluster, point, delivered))
        if _is_left_to_profiles(point, delivered, checks) and host.entity:
            own_port = Checkpoint(host.entity, Direction.INGRESS, Stage.NORMAL)
            if not _is_skipped(own_port, checks):
                checks.append(_check(cluster, own_port, sent))
    return checks


def _walk(cluster: Cluster, points: list[Checkpoint], flow: Flow) -> list[Check]:
    checks: list[Check] = []
    for point in points:
        if not _is_skipped(point, checks):
            checks.append(_check(cluster, point, flow))
        is_open = _is_left_to_profiles(point, flow, checks)
        if is_open and not cluster.is_inside(flow.source, flow.version):
            reason = (
                "no policy decided, so from outside the cluster it is reached only through its "
                "published ports"
            )
            checks[-1] = Check(*point, Action.DENY, reason, tiers=checks[-1].tiers, flow=flow)
    return checks


def _is_left_to_profiles(point: Checkpoint, flow: Flow, checks: list[Check]) -> bool:
    """Whether the last check was a container's ingress, and none of its policies decided."""
    return (
        flow.destination.is_container
        and point.entity is flow.destination.entity
        and point.direction is Direction.INGRESS
        and all(tier.action is Action.PASS for tier in checks[-1].tiers)
    )


def _is_skipped(point: Checkpoint, checks: list[Check]) -> bool:
    """An Allow at an early stage skips that host's later checks in the same direction."""
    return isinstance(point.entity.endpoint, HostEndpoint) and any(
        check.stage in _EARLY_STAGES
        and check.action is Action.ALLOW
        and (_node_of(check), check.direction) == (_node_of(point), point.direction)
        for check in checks
    )


def _is_untracked(check: Check, node: str) -> bool:
    is_allowed = (check.stage, check.action) == (Stage.UNTRACKED, Action.ALLOW)
    return is_allowed and not check.is_reply and _node_of(check) == node


def _handshake_reply(cluster: Cluster, flow: Flow, node: str, asked: list[Check]) -> list[Check]:
    """What one host does with the SYN-ACK, if that is not simply let through as established.

    Untracked policy sees every packet. A reply that it allows belongs to no connection, and so
    meets the host's other checks as a new packet would. A tracked reply to an untracked request
    is invalid.
    """
    tunnelled = cluster.routing.is_tunnelled(flow.destination, flow.source, flow.version)
    back = checkpoints(cluster, flow.destination, flow.source, tunnelled)
    points = [point for point in back if _node_of(point) == node]
    if points and points[0].stage is Stage.UNTRACKED:
        host = cluster.routing.masquerader(flow.source, flow.version)
        if host and cluster.routing.is_outside(flow.destination, flow.version):
            return _masqueraded_reply(cluster, points[0], replace(flow.reply(), destination=host))
        checks = _walk(cluster, points, flow.reply())
        if checks[0].action is not Action.PASS:
            return checks if checks[0].action is Action.ALLOW else checks[:1]
    return [
        Check(
            check.entity,
            check.direction.opposite,
            check.stage,
            Action.DENY,
            "it is tracked, but the request was not; only the host's own traffic can be "
            "untracked both ways, with a doNotTrack rule for each direction",
            check.origin,
        )
        for check in asked
        if _is_untracked(check, node)
    ]


def _masqueraded_reply(cluster: Cluster, untracked: Checkpoint, reply: Flow) -> list[Check]:
    check = _check(cluster, untracked, reply)
    if check.action is Action.ALLOW:
        reason = f"{check.reason}, so it is not tracked, and outgoing NAT is not undone"
        check = replace(check, action=Action.DENY, reason=reason)
    return [check] if check.action is Action.DENY else []


def _node_of(place: Checkpoint | Check) -> str:
    return place.entity.endpoint.node if place.entity.endpoint else ""


def _failsafe(cluster: Cluster, point: Checkpoint, flow: Flow) -> Failsafe | None:
    if not isinstance(point.entity.endpoint, HostEndpoint) or point.stage is Stage.FORWARD:
        return None
    views = [(point.direction, flow)]
    # Before connection tracking, a failsafe's replies can only be told by their source port.
    if point.stage is Stage.UNTRACKED and flow.protocol in PORT_PROTOCOLS:
        views.append((point.direction.opposite, flow.reply()))
    failsafes = cluster.failsafes_of(point.entity)
    return next((each for each in failsafes for view in views if each.covers(*view)), None)


def _check(cluster: Cluster, point: Checkpoint, flow: Flow) -> Check:
    return replace(_judge(cluster, point, flow), flow=flow)


def _judge(cluster: Cluster, point: Checkpoint, flow: Flow) -> Check:
    entity, direction, stage = point
    result = partial(Check, entity, direction, stage)
    if failsafe := _failsafe(cluster, point, flow):
        if failsafe.is_ssh and direction is Direction.INGRESS:
            return _judge_ssh(cluster, point, flow, failsafe)
        action = Action.ALLOW if stage is Stage.NORMAL else Action.PASS
        return result(action, "a failsafe, which no policy can deny")

    tiers: tuple[TierTrace, ...] = ()
    for tier, policies in cluster.tiers_for(*point, with_staged=True):
        trace = _walk_tier(cluster, tier, policies, point, flow)
        tiers += (trace,)
        if trace.action is Action.PASS:
            continue
        if not trace.by_default:
            return replace(_decided(point, trace.policies[-1]), tiers=tiers)
        named = blamed_for_default_deny(policies, direction)
        reason = f"{named.key} selects it, and no rule in tier {tier.key.name} matched"
        return result(Action.DENY, reason, named.origin, tiers)
    if stage is not Stage.NORMAL:
        return result(Action.PASS, f"no {stage} policy decided", tiers=tiers)
    return replace(_walk_profiles(cluster, point, flow), tiers=tiers)


def _judge_ssh(cluster: Cluster, point: Checkpoint, flow: Flow, ssh: Failsafe) -> Check:
    """The usual walk, but past every default and every Deny that is not aimed at SSH."""
    tiers: tuple[TierTrace, ...] = ()
    action = Action.ALLOW if point.stage is Stage.NORMAL else Action.PASS
    reason = f"SSH's failsafe, since no rule takes port {ssh.port} over or denies this source"
    for tier, policies in cluster.tiers_for(*point, with_staged=True):
        trace = _walk_tier(cluster, tier, policies, point, flow, ssh)
        tiers += (trace,)
        # Untracked, its replies would need a rule of their own.
        if (point.stage, trace.action) == (Stage.UNTRACKED, Action.ALLOW):
            break
        if trace.action is not Action.PASS:
            return replace(_decided(point, trace.policies[-1], ssh), tiers=tiers)
    if point.stage is Stage.NORMAL:
        check = _walk_profiles(cluster, point, flow, ssh)
        # An Allow of a profile that is otherwise never asked would be a misleading reason.
        is_asked = all(each.tier.default_action is Action.PASS for each in tiers)
        if check.decided_by and (is_asked or check.action is Action.DENY):
            return replace(check, tiers=tiers)
    return Check(*point, action, reason, tiers=tiers)


def _walk_tier(
    cluster: Cluster,
    tier: Tier,
    policies: list[Policy],
    point: Checkpoint,
    flow: Flow,
    ssh: Failsafe | None = None,
) -> TierTrace:
    traces = []
    for policy in policies:
        trace = _walk_rules(cluster, policy, point, flow, ssh)
        traces.append(trace)
        if trace.action and trace.counts:
            return TierTrace(tier, tuple(traces), trace.action, by_default=False)
    has_default = point.stage not in _EARLY_STAGES and not all(p.staged for p in policies)
    action = tier.default_action if has_default and not ssh else Action.PASS
    return TierTrace(tier, tuple(traces), action, by_default=True)


def _walk_profiles(
    cluster: Cluster, point: Checkpoint, flow: Flow, ssh: Failsafe | None = None
) -> Check:
    endpoint = point.entity.endpoint
    assert endpoint
    traces: tuple[PolicyTrace, ...] = ()
    reason = "no policy decided, and " + (
        "no profile allows it" if endpoint.profiles else "it has no profile"
    )
    for name in endpoint.profiles:
        profile = cluster.profile(name)
        if profile is None:
            reason = f"its profile {name} does not exist"
            break
        trace = _walk_rules(cluster, profile, point, flow, ssh)
        traces += (trace,)
        if trace.action in _VERBS:
            return replace(_decided(point, trace, ssh), profiles=traces)
    return Check(*point, Action.DENY, reason, endpoint.origin, profiles=traces)


def _walk_rules(
    cluster: Cluster, holder: Policy | Profile, point: Checkpoint, flow: Flow, ssh: Failsafe | None
) -> PolicyTrace:
    traces = []
    for rule in holder.rules(point.direction):
        trace = RuleTrace(rule, misses(cluster, rule, flow, point))
        if ssh and not trace.misses and ssh.passes_over(rule, point.entity):
            trace = RuleTrace(rule, (_NOT_AIMED,))
        traces.append(trace)
        if not trace.misses and rule.action is not Action.LOG:
            return PolicyTrace(holder, tuple(traces), rule.action)
    return PolicyTrace(holder, tuple(traces), None)


def _decided(point: Checkpoint, trace: PolicyTrace, ssh: Failsafe | None = None) -> Check:
    rule = trace.rules[-1].rule
    verb = "rejected" if rule.rejects else _VERBS[rule.action]
    reason = f"{verb} by rule {rule.number} of {trace.policy.key}"
    if rule.rate_limit and not ssh:
        reason += f", up to {rule.rate_limit}, for each source"
    return Check(*point, rule.action, reason, rule.origin)
