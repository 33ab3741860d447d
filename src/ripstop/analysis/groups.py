"""The ends of a matrix as pictures show them: those that are treated alike are drawn once."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ripstop.analysis import addresses
from ripstop.analysis.bitsets import members, union
from ripstop.analysis.matrix import Matrix, Side, has_replicas
from ripstop.analysis.possible.wording import PodNamer
from ripstop.analysis.traffic import Traffic
from ripstop.plumbing.text import printable
from ripstop.policy.flow import End

MAX_GROUPS = 300
HOSTS, _DOMAINS, OUTSIDE = "(hosts)", "(domains)", "(outside)"
_MAX_LABEL = 44


class TooManyGroups(ValueError):
    pass


class Group(NamedTuple):
    section: str
    label: str
    title: str
    end_class: int
    has_own_traffic: bool
    """Whether it holds a pair of ends."""


def namespace_of(end: End) -> str:
    """Empty for a host, a domain and an address."""
    return end.name.partition("/")[0] if "/" in end.name else ""


class Namer:
    """Writes a side briefly, with `shop/*` for all the workloads of a namespace."""

    def __init__(self, matrix: Matrix) -> None:
        self._everyone = _by_namespace(matrix.ends)
        self._workloads = {name for key, names in self._everyone.items() if key for name in names}
        self._outside = {tuple(addresses.FAMILIES.values()): ["anywhere outside"]}
        self._has_namespaces = len(self._everyone.keys() - {""}) > 1
        self._possible, self._pod_namer = matrix.possible, PodNamer(matrix.possible.values())

    def words(self, side: Side) -> list[str]:
        if side.outside:
            if side.outside not in self._outside:
                self._outside[side.outside] = list(map(str, addresses.blocks(side.outside)))
            return self._outside[side.outside]
        if side.ends and side.ends[0].is_possible:
            return self._pod_namer.words(self._possible[end.name] for end in side.ends)
        groups = _by_namespace(side.ends)
        others = groups.pop("", [])
        chosen = {name for names in groups.values() for name in names}
        if self._has_namespaces and (short := _briefly("all workloads", chosen, self._workloads)):
            return short + others
        words = []
        for namespace, names in groups.items():
            words += _briefly(f"{namespace}/*", set(names), set(self._everyone[namespace])) or names
        return words + others

    def text(self, side: Side) -> str:
        is_possible = side.ends and side.ends[0].is_possible
        return ("; " if is_possible else ", ").join(self.words(side))


def _by_namespace(ends: Iterable[End]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for end in ends:
        groups[namespace_of(end)].append(end.name)
    return groups


def _briefly(whole: str, chosen: set[str], everyone: set[str]) -> list[str]:
    missing = len(everyone) - len(chosen)
    if len(chosen) < 2 + 3 * missing:
        return []
    return [f"{whole} (except {', '.join(sorted(everyone - chosen))})" if missing else whole]


def _section(end: End) -> str:
    return namespace_of(end) or (_DOMAINS if end.domain else HOSTS)


def _groups(matrix: Matrix) -> list[Group]:
    columns: dict[int, list[tuple[int, Traffic]]] = defaultdict(list)
    for source, row in enumerate(matrix.rows):
        for traffic, destinations in row.items():
            for destination in members(destinations):
                columns[destination].append((source, traffic))
    alike: dict[object, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, end_class in enumerate(matrix.partition.classes):
        roles = end_class.is_source, end_class.is_destination
        sections = alike[frozenset(matrix.rows[index].items()), tuple(columns[index]), roles]
        names = {_section(end) for end in end_class.ends[0]} or {OUTSIDE}
        for name in names:
            sections[name].append(index)
    namer = Namer(matrix)
    groups = [
        group_of(matrix, namer, section, classes)
        for sections in alike.values()
        for section, classes in sections.items()
    ]
    return sorted(groups, key=lambda group: (group.section.startswith("("), *group))


def group_of(matrix: Matrix, namer: Namer, section: str, classes: list[int]) -> Group:
    side = matrix.side(union(1 << index for index in classes))
    ends = tuple(end for end in side.ends if _section(end) == section)
    words = [printable(word) for word in namer.words(Side(ends, side.outside))]
    label = ", ".join(words)
    if len(label) > _MAX_LABEL:
        more = f" +{len(words) - 1}" if len(words) > 1 else ""
        label = _shortened(words[0], _MAX_LABEL - len(more)) + more
    has_pair = len(ends) > 1 or any(map(has_replicas, ends))
    return Group(section, label, ", ".join(words), classes[0], has_pair)


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def is_drawn(source: Group, destination: Group) -> bool:
    if source is destination:
        return source.has_own_traffic
    return source.section != OUTSIDE or destination.section not in (OUTSIDE, _DOMAINS)


def axes(matrix: Matrix) -> tuple[list[Group], list[Group]]:
    groups, classes = _groups(matrix), matrix.partition.classes
    sources = [group for group in groups if classes[group.end_class].is_source]
    destinations = [group for group in groups if classes[group.end_class].is_destination]
    if len(sources) * len(destinations) > MAX_GROUPS**2:
        raise TooManyGroups(
            f"a picture of {len(sources)} by {len(destinations)} different ends could not be "
            f"read; narrow it to {MAX_GROUPS} each way with --from and --to"
        )
    return sources, destinations
