"""Groups endpoints that differ only in roll-out labels, and finds a selector for each group."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from ripstop.policy import labels

ROLL_OUT_LABELS = (
    *("pod-template-hash", "rollouts-pod-template-hash", "pod-template-generation"),
    *("controller-revision-hash", "controller-uid", "job-name", "batch.kubernetes.io/*"),
    *("statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index"),
    *("version", "*/version", "*.version", "revision", "*/revision", "*/revisionUID"),
    *("chart", "helm.sh/chart", "deployment", "service.istio.io/canonical-revision"),
    *("commit", "git-commit", "git-sha", "build", "*-hash", "checksum/*"),
    *("spark-app-selector", "spark-exec-id", "yarn/application"),
)
_NOT_WRITTEN = ("projectcalico.org/*", f"{labels.NAMESPACE_PREFIX}*", "pcsa.*")
_NAMING = ("app.kubernetes.io/name", "app", "k8s-app", "name", "component", "service", "role")

Pairs = tuple[tuple[str, str], ...]


class Group(NamedTuple):
    namespace: str
    """Empty for hosts."""
    labels: Pairs


class GroupSelector(NamedTuple):
    """A selector within the group's namespace."""

    equal: Pairs
    absent: tuple[str, ...]


def group_of(namespace: str, own: Mapping[str, str], ignored: Collection[str]) -> Group:
    passing = (*ROLL_OUT_LABELS, *_NOT_WRITTEN, *ignored)
    kept = (pair for pair in own.items() if not any(fnmatchcase(pair[0], p) for p in passing))
    return Group(namespace, tuple(sorted(kept, key=lambda pair: (_rank(pair[0]), pair))))


def _rank(key: str) -> int:
    return _NAMING.index(key) if key in _NAMING else len(_NAMING)


def choose_selectors(
    groups: Collection[Group], others: Iterable[Group], is_complete: bool
) -> dict[Group, GroupSelector]:
    """Each selects its own group and no other. Labels are left out only if all groups are known."""
    neighbours = defaultdict(list)
    for group in {*groups, *others}:
        neighbours[group.namespace].append(dict(group.labels))
    return {
        group: _selector_for(group, neighbours[group.namespace], is_complete) for group in groups
    }


def _selector_for(group: Group, neighbours: list[dict[str, str]], shorten: bool) -> GroupSelector:
    own = dict(group.labels)
    rivals = [other for other in neighbours if other != own]
    equal: list[tuple[str, str]] = []
    for key, value in group.labels:
        left = [rival for rival in rivals if rival.get(key) == value]
        # Without a label that names it, a later workload could too easily match by chance.
        is_named = equal and equal[0][0] in _NAMING
        if not shorten or not is_named or len(left) < len(rivals):
            equal.append((key, value))
            rivals = left
    absent: list[str] = []
    while rivals:
        # Those that are left have all of its labels, and more.
        extra = sorted({key for rival in rivals for key in rival} - own.keys())
        absent.append(max(extra, key=lambda key: sum(key in rival for rival in rivals)))
        rivals = [rival for rival in rivals if absent[-1] not in rival]
    return GroupSelector(tuple(equal), tuple(absent))
