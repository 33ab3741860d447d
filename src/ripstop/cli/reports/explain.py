"""One verdict, with every step that led to it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from typing import Any, NamedTuple

import click

from ripstop.analysis.nearest import NearMiss, nearest_miss
from ripstop.analysis.questions import spell_traffic
from ripstop.plumbing.text import printable
from ripstop.policy.base import BUILT_IN, Key, Origin
from ripstop.policy.cluster import Cluster
from ripstop.policy.encryption import is_encrypted
from ripstop.policy.flow import Flow, Stage
from ripstop.policy.inventory import HostEndpoint, Workload
from ripstop.policy.matching import Miss
from ripstop.policy.network import protocol_name
from ripstop.policy.one_line import is_one_line
from ripstop.policy.policies import Action, Direction, Policy, Rule
from ripstop.policy.trace import Check, PolicyTrace, RuleTrace, TierTrace, Verdict

_ONE_LINE = "the one-line rule"
_OUTCOMES = {Action.ALLOW: "allowed", Action.DENY: "denied", Action.PASS: "not decided here"}
_COLOURS = {"allowed": "green", "denied": "red"}


class Section(NamedTuple):
    title: str
    outcome: str = ""
    steps: Sequence[str] = ()


def verdict_word(allowed: bool) -> str:
    return "allow" if allowed else "deny"


def spell_flow(flow: Flow) -> str:
    family = " over IPv6" if flow.version == 6 else ""
    return printable(f"{flow.source.name} -> {flow.destination.name} {spell_traffic(flow)}{family}")


def as_text(cluster: Cluster, verdict: Verdict) -> str:
    colour = "green" if verdict.allowed else "red"
    word = click.style(verdict_word(verdict.allowed).upper(), fg=colour, bold=True)
    lines = [f"{word}  {spell_flow(verdict.flow)}"]
    for title, outcome, steps in sections(cluster, verdict):
        styled = click.style(outcome, fg=_COLOURS.get(outcome, "yellow"), bold=True)
        lines += ["", f"{title}: {styled}" if outcome else title, *(f"  {step}" for step in steps)]
    return "\n".join(lines)


def sections(cluster: Cluster, verdict: Verdict) -> list[Section]:
    before, after = _unpoliced(verdict)
    lines = _service(verdict.flow), _translation(cluster, verdict), _wireguard(cluster, verdict)
    found = [Section(line) for line in (*lines, before)]
    for check in verdict.checks:
        steps = [*_steps(check), f"=> {_reason(check)}", *_near_lines(cluster, verdict, check)]
        title = printable(_title(check))
        found.append(Section(title, _OUTCOMES[check.action], list(map(printable, steps))))
    return [section for section in (*found, Section(after)) if section.title]


def in_brief(cluster: Cluster, verdict: Verdict) -> list[str]:
    """Only what decided."""
    lines = []
    for check in verdict.checks:
        if check.action is (Action.ALLOW if verdict.allowed else Action.DENY):
            lines.append(f"{_title(check)}: {_reason(check)}")
            lines += _near_lines(cluster, verdict, check)
    found = (_service(verdict.flow), *(lines or _unpoliced(verdict)))
    return [printable(line) for line in found if line]


def _service(flow: Flow) -> str:
    line = f"{flow.service} leads to {flow.destination.name} {spell_traffic(flow)}"
    return printable(f"{line}, which is what policy sees") if flow.service else ""


def _wireguard(cluster: Cluster, verdict: Verdict) -> str:
    nodes = verdict.flow.source.node, verdict.flow.destination.node
    line = f"between the hosts {' and '.join(nodes)}, only WireGuard may carry this"
    return printable(line) if is_encrypted(cluster.facts, verdict.flow) else ""


def _translation(cluster: Cluster, verdict: Verdict) -> str:
    asked, got = verdict.flow, verdict.delivered
    if got.destination is not asked.destination:
        line = f"{asked.destination.name} publishes this port: it leads to {got.destination.name}"
        line += f" {spell_traffic(got)}"
        if any(
            c.entity is asked.destination.entity and c.stage is Stage.NORMAL for c in verdict.checks
        ):
            line += ", whose own policy does not decide, so the host's does"
        return printable(line)
    if got.source is not asked.source:
        address = got.source.address(got.version)
        way = "" if is_encrypted(cluster.facts, asked) else "through VXLAN, "
        return printable(f"{asked.source.name} sends this {way}from {address}")
    return ""


def _unpoliced(verdict: Verdict) -> tuple[str, str]:
    """Why there is no check at the source, and why none at the destination."""
    source, destination = verdict.delivered.source, verdict.delivered.destination
    if via := verdict.flow.via:
        return printable(f"{via.name} is asked to route this"), ""
    if not verdict.checks and source.entity and source.entity is destination.entity:
        return f"{source.name} reaches itself by loopback, where no policy applies", ""
    lines = []
    for end, direction in ((source, Direction.EGRESS), (destination, Direction.INGRESS)):
        checks = (check for check in verdict.checks if not check.is_reply)
        if any(check.entity is end.entity and check.direction is direction for check in checks):
            lines.append("")
            continue
        cause = "it is outside the cluster"
        if end.entity:
            cause = "policy does not apply here between a host and its own workloads"
        elif end.is_host:
            cause = "its host has no host endpoint" if end.node else "its host is not known"
        lines.append(printable(f"{_way(direction)} {end.name}: not policed, as {cause}"))
    return lines[0], lines[1]


def _way(direction: Direction) -> str:
    return "egress from" if direction is Direction.EGRESS else "ingress to"


def _title(check: Check) -> str:
    host = "host:" if isinstance(check.entity.endpoint, HostEndpoint) else ""
    stage = "" if check.stage is Stage.NORMAL else f" ({check.stage})"
    reply = "the reply's " if check.is_reply else ""
    key, endpoint = check.entity.key, check.entity.endpoint
    if isinstance(endpoint, Workload) and endpoint.known_as:
        key = key._replace(name=endpoint.known_as)
    return f"{reply}{_way(check.direction)} {host}{key.path}{stage}"


def _at(origin: Origin | None) -> str:
    return "" if origin in (None, BUILT_IN) else f" ({origin})"


def _is_open_by_default(check: Check) -> bool:
    decider = check.decided_by
    return bool(decider and decider[0].key.kind == "Profile" and decider[1].origin == BUILT_IN)


def _reason(check: Check) -> str:
    if _is_open_by_default(check):
        cause = "no policy decided" if check.tiers else f"no policy governs its {check.direction}"
        return f"{cause}, and profile {check.profiles[-1].policy.key.name} allows everything"
    reason = check.reason
    if check.decided_by:
        holder, rule = check.decided_by
        if is_one_line(holder.key, rule):
            reason = reason.replace(f"rule {rule.number} of {holder.key}", _ONE_LINE)
    return reason + _at(check.origin)


def _steps(check: Check) -> Iterator[str]:
    for tier in check.tiers:
        yield f"tier {tier.tier.key.name}"
        for policy in tier.policies:
            yield from (f"  {line}" for line in _policy_lines(policy))
        if tier.by_default:
            yield f"  end of tier: {tier.action}"
    for profile in check.profiles[: -1 if _is_open_by_default(check) else None]:
        yield from _policy_lines(profile)


def _policy_lines(trace: PolicyTrace) -> Iterator[str]:
    policy = trace.policy
    staged = ", which never counts" if isinstance(policy, Policy) and policy.staged else ""
    yield f"{policy.key}{_at(policy.origin)}{staged}{'' if trace.rules else ': no rules'}"
    for tried in _as_written(trace.rules):
        rule = tried.rule
        line = f", line {rule.origin.line}" if rule.origin.line else ""
        wants = "; ".join(map(_wanted, _telling(tried.misses)))
        result = f"wants {wants}" if wants else "MATCHES"
        yield f"  {_rule_name(rule)}{line}, {rule.written_action}: {result}"


def _wanted(miss: Miss) -> str:
    side, _, field = miss.field.rpartition(".")
    if field.lower().endswith("ports"):
        return f"{'source ' if side == 'source' else ''}port {miss.wanted}"
    return f"{side or field} {'not ' if field == 'notSelector' else ''}{miss.wanted}"


def _rule_name(rule: Rule) -> str:
    return f"rule {rule.number}" + (f" {rule.name!r}" if rule.name else "")


def _as_written(traces: Iterable[RuleTrace]) -> Iterator[RuleTrace]:
    """One written rule may have become several; the nearest to a match speaks for them."""
    for _, group in groupby(traces, key=lambda trace: trace.rule.number):
        yield min(group, key=lambda trace: len(trace.misses))


def _telling(misses: tuple[Miss, ...]) -> list[Miss]:
    """With the wrong protocol, ports and ICMP types are beside the point."""
    if any(miss.field == "protocol" for miss in misses):
        return [miss for miss in misses if not miss.field.endswith((".ports", "icmp"))]
    return list(misses)


def _near(cluster: Cluster, verdict: Verdict, check: Check) -> NearMiss | None:
    return nearest_miss(cluster, verdict.flow, check) if check.action is Action.DENY else None


def _near_lines(cluster: Cluster, verdict: Verdict, check: Check) -> list[str]:
    if not (near := _near(cluster, verdict, check)):
        return []
    causes = list(map(str, near.misses)) or ["it matches, but the flow is denied before it"]
    name = f"{_rule_name(near.rule)} of {near.holder.key}"
    if is_one_line(near.holder.key, near.rule):
        name = _ONE_LINE
    heading = f"nearest miss: {name}{_at(near.rule.origin)}"
    return [heading, *(f"  {cause}" for cause in causes)]


def as_json(cluster: Cluster, verdict: Verdict) -> dict[str, Any]:
    flow = verdict.flow
    return {
        "verdict": verdict_word(verdict.allowed),
        **flow_as_json(flow),
        **({"service": flow.service} if flow.service else {}),
        "delivered": flow_as_json(verdict.delivered),
        "checks": [_check(check, _near(cluster, verdict, check)) for check in verdict.checks],
    }


def flow_as_json(flow: Flow) -> dict[str, Any]:
    return {
        "source": flow.source.name,
        "destination": flow.destination.name,
        "ip_version": flow.version,
        "protocol": protocol_name(flow.protocol),
        "port": flow.port or None,
        "icmp": flow.message and flow.message._asdict(),
    }


def _check(check: Check, near: NearMiss | None) -> dict[str, Any]:
    decider = check.decided_by
    return {
        "endpoint": check.entity.key._asdict(),
        "direction": check.direction,
        "stage": check.stage,
        "is_reply": check.is_reply,
        "action": check.action,
        "reason": check.reason,
        "decided_by": decider and _located(decider[0].key, decider[1]),
        "tiers": [_tier(tier) for tier in check.tiers],
        "profiles": [_policy(profile) for profile in check.profiles],
        "nearest_miss": near and _located(near.holder.key, near.rule) | _misses(near.misses),
    }


def _tier(trace: TierTrace) -> dict[str, Any]:
    return {
        "name": trace.tier.key.name,
        "action": trace.action,
        "by_default": trace.by_default,
        "policies": [_policy(policy) for policy in trace.policies],
    }


def _policy(trace: PolicyTrace) -> dict[str, Any]:
    rules = [_rule(tried.rule) | _misses(tried.misses) for tried in _as_written(trace.rules)]
    return trace.policy.key._asdict() | trace.policy.origin._asdict() | {"rules": rules}


def _located(holder: Key, rule: Rule) -> dict[str, Any]:
    return holder._asdict() | _rule(rule)


def _rule(rule: Rule) -> dict[str, Any]:
    limit = {"rate_limit": asdict(rule.rate_limit)} if rule.rate_limit else {}
    return {"rule": rule.number, "action": rule.written_action, **limit, **rule.origin._asdict()}


def _misses(misses: tuple[Miss, ...]) -> dict[str, Any]:
    return {"misses": [miss._asdict() for miss in misses]}
