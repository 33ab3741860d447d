"""Policies whose implicit deny closes more than their author expects."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ripstop.analysis.bitsets import union
from ripstop.analysis.warnings.context import (
    CheckContext,
    admits_port,
    contradictory,
    matches_any_address,
    matches_everything,
)
from ripstop.analysis.warnings.findings import Code, Finding
from ripstop.policy import labels
from ripstop.policy.network import TCP, UDP
from ripstop.policy.policies import Action, Direction, Policy, Rule
from ripstop.policy.selector import equals

_DNS_NAMES = ("dns", "dns-udp", "domain")
_ABOUT_DNS = re.compile(r"dns|kube-system", re.IGNORECASE)
_ABOUT_KUBERNETES = re.compile(r"k8s|kube")
_KUBERNETES_KINDS = ("Service", "ServiceAccount")
_CLUSTER_DNS = {
    "k8s-app": "kube-dns",
    labels.NAMESPACE: "kube-system",
    labels.ORCHESTRATOR: labels.KUBERNETES,
    labels.SERVICE_ACCOUNT: "coredns",
    labels.NAMESPACE_PREFIX + labels.NAME: "kube-system",
    labels.NAMESPACE_PREFIX + labels.NAMESPACE_NAME: "kube-system",
}


class _PolicySet:
    """Some policies, and whether they govern what another one does."""

    def __init__(self, context: CheckContext, policies: Iterable[Policy]) -> None:
        self._by_namespace: dict[str, list[Policy]] = defaultdict(list)
        self._all = list(policies)
        self.subjects = union(map(context.subjects, self._all))
        for policy in self._all:
            self._by_namespace[policy.key.namespace].append(policy)

    def __bool__(self) -> bool:
        return bool(self._all)

    def may_overlap(self, policy: Policy) -> bool:
        """Compares selectors alone, for a policy whose workloads are not in the files."""
        namespace, found = policy.key.namespace, self._by_namespace
        near = found[namespace] + found[""] if namespace else self._all
        return any(not contradictory(policy.selector, other.selector) for other in near)


def _opens(rule: Rule) -> bool:
    return rule.action in (Action.ALLOW, Action.PASS)


def _closes_by_accident(policy: Policy, direction: Direction) -> bool:
    rules = policy.rules(direction)
    on_purpose = any(rule.action is Action.DENY and matches_everything(rule) for rule in rules)
    return bool(rules) and not on_purpose and not any(map(_opens, rules))


def closing_everything(context: CheckContext) -> Iterator[Finding]:
    for direction in Direction:
        for default, policies in context.tiers(direction):
            if default is not Action.DENY:
                continue
            suspects = {p.key: p for p in policies if _closes_by_accident(p, direction)}
            others = _PolicySet(context, (p for p in policies if p.key not in suspects))
            for policy in suspects.values():
                subjects = context.subjects(policy)
                victims = subjects & ~others.subjects
                only_logs = all(r.action is Action.LOG for r in policy.rules(direction))
                # Whoever gives a Deny an order has other policies to put it in front of.
                is_continued = context.is_fragment and policy.order is not None and not only_logs
                if victims or not (subjects or is_continued or others.may_overlap(policy)):
                    yield Finding(
                        policy.origin,
                        Code.CLOSES_ALL,
                        f"{policy.key} only {'logs' if only_logs else 'denies'}, and tier "
                        f"{policy.tier} denies whatever no rule allows, so all {direction} is "
                        f"closed for {context.names(victims) if victims else 'what it selects'}",
                        "end it with a rule `action: Allow` or `action: Pass`, "
                        "or with `action: Deny` if that is meant",
                    )


def _may_reach_dns(rule: Rule) -> bool:
    """The cluster's DNS server is seldom in the files, so a rule gets the benefit of doubt."""
    peer = rule.destination
    if peer.service:
        return bool(_ABOUT_DNS.search(peer.service.path))
    if not admits_port(rule, UDP, 53, _DNS_NAMES):
        return False
    if not peer.selector or _ABOUT_DNS.search(peer.selector.text):
        return not peer.domains
    return bool(peer.ports) or peer.selector.matches(_CLUSTER_DNS)


def _must_match_dns(rule: Rule) -> bool:
    any_address = matches_any_address(rule.source) and matches_any_address(rule.destination)
    return any_address and rule.ip_version != 6 and admits_port(rule, UDP, 53)


def _is_an_addition(policy: Policy) -> bool:
    """Calico's users tend to allow DNS once for all, and one destination in each other file."""
    tries_dns = any(r.destination.ports and admits_port(r, TCP, 53) for r in policy.egress)
    return bool(policy.egress) and policy.key.kind != "KubernetesNetworkPolicy" and not tries_dns


def _is_for_kubernetes(context: CheckContext) -> bool:
    """Only pods need a rule for DNS. Other workloads ask their host's resolver."""
    peers = (peer for _, _, rule in context.rules() for peer in (rule.source, rule.destination))
    selectors = [policy.selector for policy in context.cluster.policies]
    selectors += (peer.selector for peer in peers if peer.selector)
    return any(key.kind in _KUBERNETES_KINDS for key in context.cluster.objects) or any(
        _ABOUT_KUBERNETES.search(selector.text) for selector in selectors
    )


def cutting_off_dns(context: CheckContext) -> Iterator[Finding]:
    tiers = list(context.tiers(Direction.EGRESS))
    policies = [policy for _, group in tiers for policy in group]
    senders = _PolicySet(context, (p for p in policies if any(map(_opens, p.egress))))
    resolving = _PolicySet(
        context, (p for p in policies if any(_opens(r) and _may_reach_dns(r) for r in p.egress))
    )
    # Where the author has thought of DNS, a workload that may send nothing at all needs none.
    in_need = context.workloads & senders.subjects if resolving else context.workloads
    in_need &= ~context.index.select(equals("k8s-app", "kube-dns"))
    in_need &= ~context.workloads_with_dns_names()
    denied = context.denied_endpoints(in_need, Direction.EGRESS, _may_reach_dns, _must_match_dns)
    found = [(each, context.names(bits)) for each, bits in denied if isinstance(each, Policy)]
    if not context.workloads and _is_for_kubernetes(context):
        found = [
            (policy, "what it selects")
            for default, group in tiers
            for policy in group
            if default is Action.DENY
            and not (policy.apply_on_forward or context.subjects(policy))
            and (any(map(_opens, policy.egress)) or not senders)
            and not (context.is_fragment and _is_an_addition(policy))
            and not resolving.may_overlap(policy)
        ]
    for policy, victims in found:
        if not _closes_by_accident(policy, Direction.EGRESS):
            yield Finding(
                policy.origin,
                Code.NO_DNS,
                f"{policy.key} limits the egress of {victims}, and nothing in these files lets "
                "UDP port 53 out, so no name will resolve",
                "allow UDP and TCP port 53 to your DNS server",
            )
