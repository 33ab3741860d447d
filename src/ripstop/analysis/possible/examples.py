"""Pods that show what the policies mean for workloads that are not in the files."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

from ripstop.analysis.bitsets import LabelIndex, members
from ripstop.analysis.possible.conditions import (
    SOURCE,
    Translator,
    assume,
    pod_of,
    solutions,
    terms_of,
)
from ripstop.analysis.possible.packets import USUAL_PORT
from ripstop.analysis.vocabulary import peers_of
from ripstop.policy import labels
from ripstop.policy.cluster import Cluster
from ripstop.policy.inventory import Workload
from ripstop.policy.labels import Labels
from ripstop.policy.network import TCP, protocol_name
from ripstop.policy.policies import Direction
from ripstop.policy.possible import OTHER, PORT_PREFIX, PossiblePod
from ripstop.policy.selector import ALL, And, In, Not, Selector, all_of

MAX_COPIES = 300
"""Of pods that a selector also matches in other namespaces."""
_MAX_PER_SELECTOR = 8
_NAMESPACE = SOURCE + labels.NAMESPACE

_Wanted = tuple[Selector, tuple[str, int] | None]
"""A selector, and perhaps the name and protocol of a port that the pod is to declare."""


def has_pods(clusters: Sequence[Cluster]) -> bool:
    """False for files that only firewall hosts, and the containers that those run."""
    return any(
        key.namespace and not (isinstance(each, Workload) and each.is_container)
        for cluster in clusters
        for key, each in cluster.objects.items()
    )


def examples(clusters: Sequence[Cluster]) -> list[PossiblePod]:
    """A pod with no labels in each namespace, and for each selector one with just what it asks.

    A selector for a single namespace needs none if a workload there already shows it.
    """
    found: list[list[PossiblePod]] = []
    namespaces = {OTHER}
    for cluster in clusters:
        translate = Translator(cluster, clusters)
        wanted = {each: translate(each[0], SOURCE) for each in _wanted(cluster)}
        namespaces.update(translate.namespaces, *map(_named, wanted.values()))
        workloads = [each for each in cluster.entities if isinstance(each.endpoint, Workload)]
        index = LabelIndex([each.labels for each in workloads])
        for (selector, port), condition in wanted.items():
            ports = (workloads[i].ports for i in members(index.select(selector)))
            is_shown = any(not port or port in (each[:2] for each in own) for own in ports)
            places = _limited_to(condition) or [OTHER, *sorted(namespaces - {OTHER})]
            if not is_shown or (len(places) > 1 and not port):
                found += _pods(condition, places, port)
    copies = {pod for pods in found for pod in pods[1:]}
    chosen = {pods[0] for pods in found} | (copies if len(copies) <= MAX_COPIES else set())
    return sorted(chosen.union(map(PossiblePod, namespaces)), key=lambda pod: pod.name)


def _wanted(cluster: Cluster) -> Iterator[_Wanted]:
    for policy in (policy for policy in cluster.policies if not policy.staged):
        peers = peers_of(policy.ingress + policy.egress)
        named = (each for peer in peers for each in (peer.selector, peer.not_selector) if each)
        for selector in (policy.selector, *named):
            yield selector, None
            # What a selector leaves out is worth showing too.
            parts = selector.operands if isinstance(selector, And) else (selector,)
            for part in (part for part in parts if isinstance(part, Not)):
                yield all_of(part.operand, *(each for each in parts if each != part)), None
        for direction in Direction:
            for rule in policy.rules(direction):
                own = policy.selector if direction is Direction.INGRESS else ALL
                selector = all_of(own, rule.destination.selector or ALL)
                for name in rule.destination.ports:
                    if isinstance(name, str) and ":" not in name:
                        yield selector, (name, rule.protocol or TCP)


def _named(condition: Selector) -> set[str]:
    found = terms_of(condition).get(_NAMESPACE, ())
    return {
        value for term in found if isinstance(term, In) for value in term.values if _is_name(value)
    }


@lru_cache(maxsize=4096)
def _is_name(text: str) -> bool:
    return PossiblePod.parse(f"{text}/{{}}") == PossiblePod(text)


def _limited_to(condition: Selector) -> list[str]:
    parts = condition.operands if isinstance(condition, And) else (condition,)
    limits = (part for part in parts if isinstance(part, In) and part.key == _NAMESPACE)
    return next((sorted(_named(part)) for part in limits), [])


def _pods(
    condition: Selector, namespaces: list[str], port: tuple[str, int] | None
) -> Iterator[list[PossiblePod]]:
    """Each list has pods with the same labels, in different namespaces."""
    declared = {PORT_PREFIX + port[0]: f"{protocol_name(port[1])}/{USUAL_PORT}"} if port else {}
    alike: dict[Labels, list[PossiblePod]] = {}
    for namespace in namespaces:
        for values in islice(
            solutions(assume(condition, _NAMESPACE, namespace)), _MAX_PER_SELECTOR
        ):
            pod = PossiblePod(namespace, Labels(pod_of(values, SOURCE).labels | declared))
            if pod.labels and not (pod.namespace_labels and pod.labels in alike):
                alike.setdefault(pod.labels, []).append(pod)
    return iter(alike.values())
