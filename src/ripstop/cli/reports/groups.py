"""The ends of a matrix as pictures show them: those that are treated alike are drawn once."""

from collections import defaultdict
from typing import NamedTuple

from ripstop.analysis.bitsets import members, union
from ripstop.analysis.matrix import Matrix, Side, has_replicas
from ripstop.analysis.traffic import Traffic
from ripstop.cli.output import BadInput, printable
from ripstop.cli.reports.edges import Namer, namespace_of
from ripstop.policy.flow import End

MAX_GROUPS = 300
_HOSTS, _DOMAINS, OUTSIDE = "(hosts)", "(domains)", "(outside)"
_MAX_LABEL = 44


class Group(NamedTuple):
    section: str
    label: str
    title: str
    end_class: int
    has_own_traffic: bool
    """Whether it holds a pair of ends."""


def _section(end: End) -> str:
    return namespace_of(end) or (_DOMAINS if end.domain else _HOSTS)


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


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def is_drawn(source: Group, destination: Group) -> bool:
    if source is destination:
        return source.has_own_traffic
    return source.section != OUTSIDE or destination.section not in (OUTSIDE, _DOMAINS)


def axes(matrix: Matrix) -> tuple[list[Group], list[Group]]:
    groups, classes = _groups(matrix), matrix.partition.classes
    sources = [group for group in groups if classes[group.end_class].is_source]
    destinations = [group for group in groups if classes[group.end_class].is_destination]
    if len(sources) * len(destinations) > MAX_GROUPS**2:
        raise BadInput(
            f"a picture of {len(sources)} by {len(destinations)} different ends could not be "
            f"read; narrow it to {MAX_GROUPS} each way with --from and --to"
        )
    return sources, destinations
