"""What a reader must know before trusting a result."""

import re
from collections.abc import Iterable, Iterator, Sequence

from ripstop.analysis import caveats
from ripstop.analysis.diff import Diff
from ripstop.analysis.end_sets import EndSet, is_set
from ripstop.analysis.questions import Questions
from ripstop.analysis.vocabulary import interface_names
from ripstop.analysis.wording import count, some_of
from ripstop.cli.reports import unjudged
from ripstop.manifests import Manifests, missing_references
from ripstop.policy.base import Origin
from ripstop.policy.cluster import Cluster
from ripstop.policy.flow import End, Flow
from ripstop.policy.policy_tests import Row
from ripstop.policy.trace import Verdict
from ripstop.policy.unaddressed import depends_on_address
from ripstop.policy.verdict import verdict

_PLACE = re.compile(r"\S+:\d+\b|\S+\.(?:ya?ml|json)\b")


def about_input(manifests: Manifests, cluster: Cluster) -> list[str]:
    absent = missing_references(cluster.objects.values(), cluster.objects.get)
    notes = unjudged.notes(manifests)
    notes += map(str, manifests.unread)
    if absent:
        more = f" (and {len(absent) - 1} more such)" if len(absent) > 1 else ""
        notes.append(f"{absent[0].origin}: {absent[0].message}, and so denies{more}")
    if unplaced := caveats.escaping_host_policy(cluster):
        names = some_of(sorted(end.name for end in unplaced))
        notes.append(f"no node yet for {names}, so the policy of their own hosts is not applied")
    if auditing := sorted(name for name, host in cluster.facts.items() if host.audits):
        notes.append(f"--audit lets through what policy denies on {some_of(auditing)}")
    if cluster.interface is None and (interfaces := interface_names([cluster])):
        notes.append(
            f"rules name {some_of(interfaces)}. Where a host's usual interface is not known, it is "
            "taken to be none of these; explain and matrix judge another with --interface"
        )
    return notes


def about_sides(sides: Sequence[tuple[Manifests, Cluster]]) -> list[str]:
    """What holds for an old side and a new one alike is said once, with the new side's places."""
    *earlier, last = (about_input(*side) for side in sides)
    said = {_PLACE.sub("", note) for note in last}
    return [note for each in earlier for note in each if _PLACE.sub("", note) not in said] + last


def about_bans(cluster: Cluster) -> list[str]:
    names = [str(ban.key) for ban in cluster.bans]
    return (
        [f"whatever policy allows, outside addresses are banned by {some_of(names)}"]
        if names
        else []
    )


def about_whole(sides: Sequence[tuple[Manifests, Cluster]]) -> list[str]:
    """For a result about every pair: of one cluster, or of an old and a new one."""
    clusters = [cluster for _, cluster in sides]
    notes = about_sides(sides) + about_addresses(clusters)
    if clusters[1:]:
        notes += about_unjudged(*clusters) + unjudged.about_changes(sides[0][0], sides[1][0])
    return list(dict.fromkeys(notes))


def about_answer(cluster: Cluster, answer: Verdict, flows: Sequence[Flow]) -> list[str]:
    """For the answer to one question, which stands for all these flows."""
    notes = [*about_others(cluster, answer, flows), *_about_agents(cluster, answer.flow)]
    if ends := depends_on_address(cluster, answer.flow):
        notes.append(f"this answer hangs on {hanging_on(ends)}")
    return notes


def _about_agents(cluster: Cluster, flow: Flow) -> Iterator[str]:
    """Only a running cluster has facts."""
    for end in (flow.source, flow.destination) if cluster.facts else ():
        if not (end.entity and end.node):
            continue
        if end.node not in cluster.facts:
            yield f"no agent has joined as {end.node}, so nothing enforces the policy of {end.name}"
        elif problem := cluster.facts[end.node].problem:
            yield f"{end.node}: {problem}"


def about_search(change: Diff) -> list[str]:
    return [f"more may differ for pods that are not in the files: {change.unjudged}"] * bool(
        change.unjudged
    )


def about_others(cluster: Cluster, answer: Verdict, flows: Sequence[Flow]) -> list[str]:
    """For a question that stood for several flows."""
    others = (
        flow for flow in flows if flow != answer.flow and answer and not verdict(cluster, flow)
    )
    names = [f"{flow.source.name} -> {flow.destination.name}" for flow in others]
    return [f"the pods differ, and it is denied for {some_of(names)}"] if names else []


def about_addresses(clusters: Iterable[Cluster]) -> list[str]:
    waiting: set[str] = set()
    places: set[Origin] = set()
    for cluster in clusters:
        if (ends := caveats.without_address(cluster)) and (
            rules := caveats.rules_by_address(cluster)
        ):
            waiting.update(end.name for end in ends)
            places.update(rule.origin for rule in rules)
    if not waiting:
        return []
    return [
        f"no address yet for {some_of(sorted(waiting))}, so no CIDR but /0 matches there. Answers "
        f"may change with an address that is listed by {count(len(places), 'rule')}: "
        f"{some_of([str(place) for place in sorted(places)])}"
    ]


def about_sets(asked: Iterable[tuple[Row, Flow]], cluster: Cluster) -> list[str]:
    """A misspelt label makes a set that only possible pods are in."""
    texts = {text for row, _ in asked for text in (row.source, row.destination) if is_set(text)}
    sets = {text: EndSet(text, cluster, Questions(cluster)) for text in sorted(texts)}
    empty = [text for text, ends in sets.items() if ends.has_only_possible_pods()]
    return [f"no workload in these files is in {some_of(empty)}"] if empty else []


def about_rows(cluster: Cluster, asked: Iterable[tuple[Row, Flow]]) -> list[str]:
    if not caveats.without_address(cluster) or not caveats.rules_by_address(cluster):
        return []
    hanging = {row.line: ends for row, flow in asked if (ends := depends_on_address(cluster, flow))}
    if not hanging:
        return []
    lines = some_of(list(map(str, hanging)))
    ends = tuple(end for found in hanging.values() for end in found)
    return [
        f"the answer for {count(len(hanging), 'row')} (line {lines}) hangs on {hanging_on(ends)}"
    ]


def hanging_on(ends: Sequence[End]) -> str:
    names = some_of(sorted({end.name for end in ends}))
    return f"an address that is not known yet, of {names}; until then no CIDR but /0 matches it"


def about_unjudged(old: Cluster, new: Cluster) -> list[str]:
    names = [f"{policy.key} ({policy.origin})" for policy in caveats.unjudged_changes(old, new)]
    if not names:
        return []
    return [f"changed, but selecting no workload in these files, so not judged: {some_of(names)}"]
