"""Selectors that match nothing, where the files hold enough to tell, or less than they seem to."""

import difflib
import re
from collections.abc import Iterator, Mapping

from ripstop.analysis.bitsets import LabelIndex, members, union
from ripstop.analysis.warnings.context import CheckContext, conjuncts, contradictory, remote_peer
from ripstop.analysis.warnings.findings import Code, Finding
from ripstop.analysis.wording import some_of
from ripstop.policy import labels
from ripstop.policy.base import Key, Origin
from ripstop.policy.entities import effective_labels
from ripstop.policy.inventory import Workload
from ripstop.policy.policies import Action, Direction, Policy, Rule
from ripstop.policy.profiles import namespace_profile
from ripstop.policy.selector import Has, In, Selector, Substring, all_of, equals, terms

# What every cluster has, and nobody keeps in their own files.
_SYSTEM = re.compile(r"kube-system|kube-dns|coredns|node-local-dns|openshift")
_BY_NAME = tuple(labels.NAMESPACE_PREFIX + key for key in (labels.NAME, labels.NAMESPACE_NAME))
_MAX_CANDIDATES = 300


def matching_nothing(context: CheckContext) -> Iterator[Finding]:
    check = _SelectorCheck(context)
    endpoints = context.workloads | context.hosts
    for policy in context.holders:
        if isinstance(policy, Policy):
            # Judge a policy only if the files hold the sort of endpoint that it is for.
            is_judged = context.hosts if policy.apply_on_forward else context.workloads
            among = endpoints if is_judged or (context.hosts and not policy.key.namespace) else 0
            if cure := check.subject_cure(policy.selector, among):
                what = f"{policy.key} selects nothing"
                yield _finding(policy.origin, what, policy.written, policy.selector, cure)
    for holder, direction, rule in context.rules():
        for side, peer in (("source", rule.source), ("destination", rule.destination)):
            if peer.selector and (cure := check.peer_cure(peer.selector, peer.service)):
                what = f"a {side} in {direction} rule {rule.number} of {holder.key} matches nothing"
                yield _finding(rule.origin, what, peer.written, peer.selector, cure)


def _finding(
    origin: Origin, what: str, written: Mapping[str, str], selector: Selector, cure: str
) -> Finding:
    shown = ", ".join(f"{field}: {text}" for field, text in written.items()) or selector.text
    return Finding(origin, Code.NO_MATCH, f"{what} in these files ({shown})", cure)


def _keys(selector: Selector) -> set[str]:
    return {term.key for term in terms(selector) if isinstance(term, Has | In | Substring)}


def _split(selector: Selector) -> tuple[Selector, Selector]:
    """The conditions on the namespace, and those on the thing itself."""
    scope, own = [], []
    for term in conjuncts(selector):
        keys = _keys(term)
        if all(key.startswith(labels.NAMESPACE_PREFIX) or key == labels.NAMESPACE for key in keys):
            scope.append(term)
        elif term != labels.IS_POD:
            own.append(term)
    return all_of(*scope), all_of(*own)


class _SelectorCheck:
    """Each method gives advice if the selector deserves a warning, and else None."""

    def __init__(self, context: CheckContext) -> None:
        self._context, self._index = context, context.index
        objects = context.cluster.objects
        self._declares_namespaces = any(key.kind == "Namespace" for key in objects)
        names = {key.name if key.kind == "Namespace" else key.namespace for key in objects}
        self._names = sorted(names - {""})
        profiles = [context.cluster.profile(namespace_profile(name)) for name in self._names]
        self._namespaces = LabelIndex(
            [
                {**(profile.labels if profile else {}), labels.NAMESPACE: name}
                for name, profile in zip(self._names, profiles, strict=True)
            ]
        )

    def subject_cure(self, selector: Selector, among: int) -> str | None:
        if contradictory(selector):
            if contradictory(_split(selector)[0]):
                return "it is limited to the policy's namespace; name another by namespaceSelector"
            return "no label can have two values; did you mean || or `in`?"
        if self._context.is_partial:
            return None
        if not among or self._index.select(selector) & among or _SYSTEM.search(selector.text):
            return None
        if names := self._on_host_network(selector):
            return f"{some_of(names)} has hostNetwork, so it counts as its host, not as a pod"
        scope, own = _split(selector)
        if not self._namespaces.select(scope) and not self._index.select(scope):
            return self._namespace_cure(scope)
        return self._label_cure(own, among) if conjuncts(own) else None

    def _on_host_network(self, selector: Selector) -> list[str]:
        objects = self._context.cluster.objects
        pods = (
            item for item in objects.values() if isinstance(item, Workload) and item.host_network
        )
        return [
            pod.key.path for pod in pods if selector.matches(effective_labels(pod, objects.get))
        ]

    def peer_cure(self, selector: Selector, service: Key | None) -> str | None:
        if service:
            return self._service_cure(service, selector)
        if any(":" in key for key in _keys(selector)):  # nodes are rarely in the files
            return None
        scope, _ = _split(selector)
        if not contradictory(selector):
            elsewhere = self._namespaces.select(scope) and not self._index.select(scope)
            if elsewhere or not self._context.workloads:
                return None
        return self.subject_cure(selector, self._index.everything)

    def _service_cure(self, service: Key, backends: Selector) -> str | None:
        if (
            self._context.is_partial
            or service in self._context.cluster.objects
            or self._index.select(backends)
            or service.path == "default/kubernetes"
            or _SYSTEM.search(service.path)
        ):
            return None
        neighbours = self._index.select(equals(labels.NAMESPACE, service.namespace))
        if neighbours & self._context.workloads:
            return f"there is no Service {service.path}; correct the name, or add its file"
        return None

    def _namespace_cure(self, scope: Selector) -> str | None:
        wanted = [term for term in terms(scope) if isinstance(term, In)]
        for term in wanted:
            for value in sorted(term.values):
                if term.key not in _BY_NAME and value in self._names:
                    return (
                        f"namespace {value} has no such label here; every namespace has "
                        f"{labels.NAMESPACE_NAME}"
                    )
        if typo := _typo(scope, self._namespaces):
            return typo
        if self._declares_namespaces and not any(term.key in _BY_NAME for term in wanted):
            return "no namespace has such labels"
        return None

    def _label_cure(self, own: Selector, among: int) -> str:
        found = members(self._index.select(own) & among)
        if namespaces := sorted({self._context.entities[i].key.namespace for i in found} - {""}):
            return f"these labels are found in namespace {some_of(namespaces)}; check the namespace"
        return (
            _typo(own, self._index) or "check the labels, or add the files that hold its workloads"
        )


def _typo(selector: Selector, index: LabelIndex) -> str | None:
    used = _keys(selector)
    for term in terms(selector):
        if not isinstance(term, Has | In) or index.select(term):
            continue
        if not (values := index.values(term.key)):
            if near := _nearest(term.key, sorted(set(index.keys()) - used)):
                return f"did you mean the label {near.removeprefix(labels.NAMESPACE_PREFIX)!r}?"
        elif isinstance(term, In) and (near := _nearest(min(term.values, default=""), values)):
            return f"did you mean {near!r}?"
    return None


def _nearest(word: str, candidates: list[str]) -> str | None:
    if len(candidates) > _MAX_CANDIDATES:
        return None
    # A pod's label is no cure for a namespace's, and would read as the very one that was typed.
    of_namespace = word.startswith(labels.NAMESPACE_PREFIX)
    by_spelling = {
        each.lower().removeprefix(labels.NAMESPACE_PREFIX): each
        for each in candidates
        if each != word and each.startswith(labels.NAMESPACE_PREFIX) == of_namespace
    }
    word = word.lower().removeprefix(labels.NAMESPACE_PREFIX)
    near = difflib.get_close_matches(word, by_spelling, n=1, cutoff=0.65 if len(word) < 5 else 0.8)
    # Names that differ only in their numbers are siblings, not slips.
    if not near or (near[0] != word and re.sub(r"\d", "", near[0]) == re.sub(r"\d", "", word)):
        return None
    # A long prefix that they share does not make two labels alike.
    (prefix, _, name), (other_prefix, _, other) = word.rpartition("/"), near[0].rpartition("/")
    if prefix and prefix == other_prefix and not _nearest(name, [other]) and name != other:
        return None
    return by_spelling[near[0]]


def ignored_domains(context: CheckContext) -> Iterator[Finding]:
    """Sets whose domains a rule seems to shut out, though a domain can only be allowed."""
    naming = union(1 << index for index, each in enumerate(context.entities) if each.domains)
    for holder, direction, rule in context.rules() if naming else ():
        selector = _shutting_out(rule) if direction is Direction.EGRESS else None
        if not selector:
            continue
        # A selector such as all() takes in the sets, but is not about them.
        meant = union(map(context.index.select, filter(_asks_for_a_label, terms(selector))))
        if sets := context.index.select(selector) & meant & naming:
            yield Finding(
                rule.origin,
                Code.DOMAINS_IGNORED,
                f"in egress rule {rule.number} of {holder.key}, the domains of "
                f"{context.names(sets)} count for nothing: a domain can only be allowed",
                "list the addresses in `nets`, or allow the domains that you want and no others",
            )


def allowed_sets(context: CheckContext) -> Iterator[Finding]:
    """`all()` reads as every endpoint, but it is every network set too."""
    entities = enumerate(context.entities)
    sets = union(
        1 << i for i, each in entities if each.key.kind.endswith("NetworkSet") and each.nets
    )
    for holder, direction, rule in context.rules() if sets else ():
        peer = remote_peer(rule, direction)
        is_all = peer.written.get("selector", "").replace(" ", "") == "all()"
        if rule.action is not Action.ALLOW or not is_all or not peer.selector or peer.nets:
            continue
        excepted = context.index.select(peer.not_selector) if peer.not_selector else 0
        if matched := context.index.select(peer.selector) & sets & ~excepted:
            yield Finding(
                rule.origin,
                Code.ALLOWS_SETS,
                f"in {direction} rule {rule.number} of {holder.key}, all() also allows the "
                f"addresses in the network set {context.names(matched)}",
                "select the endpoints by a label, or leave the set out with notSelector",
            )


def _asks_for_a_label(term: Selector) -> bool:
    scoping = labels.NAMESPACE, labels.NAMESPACE_PREFIX
    return isinstance(term, Has | In) and not term.key.startswith(scoping)


def _shutting_out(rule: Rule) -> Selector | None:
    if rule.action is Action.ALLOW:
        return rule.destination.not_selector
    return None if rule.action is Action.LOG else rule.destination.selector
