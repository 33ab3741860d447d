"""Typos that leave a policy valid but change its meaning."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from ripstop.analysis.bitsets import members
from ripstop.analysis.warnings.context import CheckContext, conjuncts
from ripstop.analysis.warnings.findings import Code, Finding
from ripstop.policy import labels
from ripstop.policy.network import protocol_name
from ripstop.policy.policies import Direction, Peer, Policy, Rule, RuleHolder
from ripstop.policy.selector import In, all_of

_DASHED_RANGE = re.compile(r"(\d+)(?:-|\.\.)(\d+)")


def split_peers(context: CheckContext) -> Iterator[Finding]:
    for (holder, direction, _), group in groupby(
        context.rules(), key=lambda found: (found[0], found[1], found[2].number)
    ):
        if holder.key.kind != "KubernetesNetworkPolicy":
            continue
        rules = [rule for _, _, rule in group]
        inward = direction is Direction.INGRESS
        peers = {
            (_selector_fields(peer), peer.selector, peer.nets): peer
            for peer in (rule.source if inward else rule.destination for rule in rules)
        }
        by_field = {fields: peer for (fields, _, _), peer in peers.items()}
        # With a third peer, the author evidently knows that the list holds alternatives.
        if len(peers) != 2 or set(by_field) != {("namespaceSelector",), ("podSelector",)}:
            continue
        spaces, pods = by_field["namespaceSelector",], by_field["podSelector",]
        if _probably_one_peer(context, spaces, pods):
            yield Finding(
                rules[0].origin,
                Code.SPLIT_PEER,
                f"{direction} rule {rules[0].number} of {holder.key} has two peers: every pod in "
                f"the namespaces where {spaces.written['namespaceSelector']}, and also the pods "
                f"in {holder.key.namespace} where {pods.written['podSelector']}",
                "if you meant only those pods in those namespaces, remove the `-` before the "
                "second selector",
            )


def _selector_fields(peer: Peer) -> tuple[str, ...]:
    return tuple(field for field in peer.written if field.endswith("Selector"))


def _probably_one_peer(context: CheckContext, spaces: Peer, pods: Peer) -> bool:
    terms = conjuncts(pods.selector)
    own = [t for t in terms if t != labels.IS_POD and getattr(t, "key", "") != labels.NAMESPACE]
    if not own or not spaces.selector or not pods.selector:
        return False
    as_one = context.index.select(all_of(spaces.selector, *own))
    return bool(as_one) or not context.index.select(pods.selector)


def unused_rules(context: CheckContext) -> Iterator[Finding]:
    for policy in context.holders:
        if isinstance(policy, Policy) and policy.unused_rules:
            field = "policyTypes" if "Kubernetes" in policy.key.kind else "types"
            absent = next(direction for direction in Direction if direction not in policy.types)
            yield Finding(
                policy.unused_rules[0].origin,
                Code.UNUSED,
                f"the {absent} rules of {policy.key} do nothing, as `{field}` leaves them out",
                f"add {absent.title()} to `{field}`, or remove the rules",
            )


def port_names(context: CheckContext) -> Iterator[Finding]:
    declared: dict[tuple[str, int | None], int] = defaultdict(int)
    for index, entity in enumerate(context.entities):
        for name, protocol, _ in entity.ports:
            declared[name, protocol] |= 1 << index
            declared[name, None] |= 1 << index
    for holder, direction, rule in context.rules():
        where = f"{direction} rule {rule.number} of {holder.key}"
        for peer in (rule.source, rule.destination):
            for item in peer.ports + peer.not_ports:
                if not isinstance(item, str) or peer.service:
                    continue
                declaring = declared.get((item, rule.protocol), 0)
                if (match := _DASHED_RANGE.fullmatch(item)) and not declaring:
                    yield Finding(
                        rule.origin,
                        Code.RANGE_AS_NAME,
                        f"in {where}, {item!r} is the name of a port, and matches nothing",
                        f'write the range as "{match[1]}:{match[2]}"',
                    )
                elif peer is rule.destination:
                    targets = _targets(context, holder, direction, rule)
                    if targets and not targets & declaring:
                        yield _unknown_port(context, rule, where, item, targets)


def _targets(context: CheckContext, holder: RuleHolder, direction: Direction, rule: Rule) -> int:
    """The workloads that a rule's traffic goes to, if the files can be trusted to hold them."""
    if direction is Direction.INGRESS:
        return context.subjects(holder) if isinstance(holder, Policy) else 0
    selector = rule.destination.selector
    terms = (term for term in conjuncts(selector) if term != labels.IS_POD)
    is_narrow = any(isinstance(term, In) for term in terms)
    return context.index.select(selector) & context.workloads if selector and is_narrow else 0


def _unknown_port(
    context: CheckContext, rule: Rule, where: str, name: str, targets: int
) -> Finding:
    ports = {port for index in members(targets) for port in context.entities[index].ports}
    protocols = sorted(protocol_name(port.protocol).upper() for port in ports if port.name == name)
    near = difflib.get_close_matches(name, sorted({port.name for port in ports}), n=1)
    cure = f"did you mean {near[0]!r}?" if near else "declare the name there, or write the number"
    return Finding(
        rule.origin,
        Code.UNKNOWN_PORT,
        f"{where} names the port {name!r}, which matches nothing on {context.names(targets)}",
        f"that port is {protocols[0]}; change the rule's protocol" if protocols else cure,
    )
