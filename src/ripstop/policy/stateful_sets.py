"""The pods of a StatefulSet, which differ in two labels.

The StatefulSet itself has those of its first pod. The others are added only where a selector looks
at these labels, as they are otherwise treated alike.
"""

from collections.abc import Iterator
from dataclasses import replace

from ripstop.policy.cluster import Cluster
from ripstop.policy.inventory import Service, Workload
from ripstop.policy.labels import POD_INDEX, POD_NAME, Labels, of_ordinal
from ripstop.policy.policies import Policy, RuleHolder


def with_pods_apart(*clusters: Cluster) -> list[Cluster]:
    """If one of them tells the pods apart, all have them, so that they can be compared."""
    added = [[pod for pod in _later_pods(each) if pod.key not in each.objects] for each in clusters]
    if not any(added) or not any(map(_tells_pods_apart, clusters)):
        return list(clusters)
    return [each.with_objects(pods) for each, pods in zip(clusters, added, strict=True)]


def _later_pods(cluster: Cluster) -> Iterator[Workload]:
    for item in cluster.objects.values():
        if isinstance(item, Workload):
            for ordinal in item.ordinals[1:]:
                own = of_ordinal(item.known_as or item.key.name, ordinal)
                key = item.key._replace(kind="Pod", name=own[POD_NAME])
                labels = Labels(item.labels | own)
                yield replace(item, key=key, labels=labels, ordinals=range(0), known_as="")


def _tells_pods_apart(cluster: Cluster) -> bool:
    texts: list[str] = []
    for item in cluster.objects.values():
        if isinstance(item, Service):
            texts += item.selector
        if isinstance(item, Policy):
            texts.append(item.selector.text)
        for rule in item.ingress + item.egress if isinstance(item, RuleHolder) else ():
            texts += (f"{p.selector} {p.not_selector}" for p in (rule.source, rule.destination))
    return any(POD_NAME in text or POD_INDEX in text for text in texts)
