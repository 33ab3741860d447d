"""Sets of possible pods in words, such as `any pod with app=api in shop`."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from ripstop.analysis.wording import first_few
from ripstop.policy import labels
from ripstop.policy.labels import Labels
from ripstop.policy.possible import ADDRESS, OTHER, PORT_PREFIX, PossiblePod

_SPELLINGS = {
    f"{labels.SERVICE_ACCOUNT}=": "service account ",
    f"{labels.ORCHESTRATOR}=": "orchestrator ",
    labels.SERVICE_ACCOUNT_PREFIX: "a service account labelled ",
    f"{ADDRESS}=": "address ",
    PORT_PREFIX: "port ",
}
_MAX_EXCEPTIONS, _MAX_EXCEPTIONS_LENGTH = 3, 70


def describe(pod: PossiblePod) -> str:
    return PodNamer([pod]).words([pod])[0]


class PodNamer:
    """A pod also speaks for those with more labels, but for the exceptions that are named."""

    def __init__(self, pods: Collection[PossiblePod]) -> None:
        self._namespaces = {pod.namespace for pod in pods if not pod.labels}
        self._places = _namespaces_by_labels(pods)
        by_namespace = defaultdict(list)
        for pod in pods:
            by_namespace[pod.namespace].append(pod)
        self._parents: dict[PossiblePod, set[PossiblePod]] = {}
        self._children: dict[PossiblePod, set[PossiblePod]] = defaultdict(set)
        for pod in pods:
            wider = [each for each in by_namespace[pod.namespace] if _is_wider(each, pod)]
            self._parents[pod] = {a for a in wider if not any(_is_wider(a, b) for b in wider)}
            for parent in self._parents[pod]:
                self._children[parent].add(pod)

    def words(self, pods: Iterable[PossiblePod]) -> list[str]:
        chosen = set(pods)
        parents = self._parents
        named = [pod for pod in chosen if not parents[pod] or not parents[pod] <= chosen]
        missing = list({child for pod in chosen for child in self._children[pod]} - chosen)
        words = [f"any pod {each}" for each in self._phrases(named, chosen)]
        if missing:
            exceptions = first_few(self._phrases(missing, set(missing)), _MAX_EXCEPTIONS)
            if len(exceptions) > _MAX_EXCEPTIONS_LENGTH:
                exceptions = "with some labels that policies select"
            words[-1] += f" (except those {exceptions})"
        return words

    def _phrases(self, pods: list[PossiblePod], among: set[PossiblePod]) -> list[str]:
        phrases = []
        listed, having = _namespaces_by_labels(pods), _namespaces_by_labels(among)
        for pod in {pod.labels: pod for pod in pods}.values():
            own = ", ".join(map(_spell, filter(None, pod.own_labels.split(","))))
            place = self._place(pod, listed[pod.labels], having[pod.labels])
            phrases.append(f"with {own} in {place}" if own else f"in {place}")
        return sorted(phrases)

    def _place(self, pod: PossiblePod, listed: set[str], having: set[str]) -> str:
        known = sorted(listed - {OTHER})
        if pod.namespace_labels:
            names = " or ".join([*known, *["a namespace"] * (OTHER in listed)])
            return f"{names} labelled {pod.namespace_labels}"
        lacking = self._namespaces - having
        is_shorter = len(lacking) < len(known) and lacking <= self._places[pod.labels]
        if OTHER in having and is_shorter:
            return "any namespace" + (f" but {' or '.join(sorted(lacking))}" if lacking else "")
        return " or ".join([*known, *["any other namespace"] * (OTHER in listed)])


def _namespaces_by_labels(pods: Iterable[PossiblePod]) -> dict[Labels, set[str]]:
    namespaces = defaultdict(set)
    for pod in pods:
        namespaces[pod.labels].add(pod.namespace)
    return namespaces


def _is_wider(pod: PossiblePod, other: PossiblePod) -> bool:
    return pod.labels.items() < other.labels.items()


def _spell(label: str) -> str:
    start = next((start for start in _SPELLINGS if label.startswith(start)), "")
    return _SPELLINGS.get(start, "") + label.removeprefix(start)
