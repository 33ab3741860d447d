"""One policy for each group of endpoints that was seen, and a default deny for its namespace."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count

from ripstop.analysis.learning.groups import Group, GroupSelector, choose_selectors, group_of
from ripstop.analysis.learning.needs import MAX_ADDRESSES, Internet, Needs, needs
from ripstop.analysis.learning.writers import CalicoWriter, Json, KubernetesWriter
from ripstop.analysis.wording import first_few
from ripstop.flows.record import FlowEnd, FlowRecord
from ripstop.policy import labels
from ripstop.policy.cluster import Cluster
from ripstop.policy.inventory import Workload
from ripstop.policy.network import PORT_PROTOCOLS, protocol_name
from ripstop.policy.policies import Direction

DEFAULT_DENY = "learned-default-deny"
_MAX_NAME = 55


@dataclass(frozen=True)
class LearnOptions:
    kubernetes: bool = False
    staged: bool = False
    namespaces: Collection[str] = ()
    """Those to write policy for; by default all."""
    hosts: bool = False
    directions: Sequence[Direction] = tuple(Direction)
    ignored_labels: Collection[str] = ()
    internet: bool = False
    """A port with many public peers may be opened to all public addresses."""


@dataclass(frozen=True)
class Learned:
    manifests: list[Json]
    notes: list[str]


def learn(flows: Sequence[FlowRecord], inventory: Cluster | None, options: LearnOptions) -> Learned:
    """Writes policy that allows `flows`. Its selectors leave out the rest of the inventory."""
    notes = []
    usable = [flow for flow in flows if flow.port or flow.protocol not in PORT_PROTOCOLS]
    if unanswered := [flow for flow in usable if _may_be_a_scan(flow)]:
        usable = [flow for flow in usable if not _may_be_a_scan(flow)]
        ports = first_few(sorted({flow.traffic for flow in unanswered}))
        notes.append(f"{len(unanswered):,} flows are left out, since nothing answered: {ports}")
    if options.kubernetes:
        if others := {flow.protocol for flow in usable} - set(PORT_PROTOCOLS):
            names = ", ".join(sorted(map(protocol_name, others)))
            notes.append(f"Kubernetes' form cannot allow {names}, which was seen; Calico's can")
        usable = [flow for flow in usable if flow.protocol in PORT_PROTOCOLS]
        if any(_is_other_workload(end) for f in flows for end in (f.source, f.destination)):
            notes.append("Kubernetes' form selects only pods; other workloads appear by address")

    @cache
    def group_by(namespace: str, pairs: frozenset[tuple[str, str]]) -> Group:
        return group_of(namespace, dict(pairs), options.ignored_labels)

    def group(recorded: FlowEnd) -> Group | None:
        if options.kubernetes and (recorded.is_host or _is_other_workload(recorded)):
            return None
        if not recorded.is_workload and recorded.kind != "HostEndpoint":
            return None
        namespace = recorded.name.partition("/")[0] if recorded.is_workload else ""
        return group_by(namespace, frozenset(recorded.labels.items()))

    undescribed = [flow for flow in usable if _lacks_labels(flow)]
    if undescribed:
        notes.append(
            f"{len(undescribed):,} flows are left out: no controller answered when they were "
            "logged, so they have no labels; the controller's own log has those"
        )
    wanted = needs((flow for flow in usable if not _lacks_labels(flow)), group, options.internet)
    others_known = _groups_in(inventory, options.ignored_labels) if inventory else []
    selectors = choose_selectors(wanted, others_known, is_complete=inventory is not None)
    subjects = {
        subject: {way: ways[way] for way in options.directions}
        for subject, ways in wanted.items()
        if _is_subject(subject.namespace, options)
    }
    notes += _notes(subjects, selectors, inventory, options)
    return Learned(list(_manifests(subjects, selectors, options)), notes)


def _may_be_a_scan(flow: FlowRecord) -> bool:
    """The log tells only of protocols with ports whether they were answered.

    What the cluster itself sends to a workload counts even so: it may be one-way, as StatsD is.
    """
    source, destination = flow.source, flow.destination
    is_from_outside = not (source.is_workload or source.is_host)
    is_exposed = destination.is_host or (destination.is_workload and is_from_outside)
    return is_exposed and flow.protocol in PORT_PROTOCOLS and not flow.connections


def _lacks_labels(flow: FlowRecord) -> bool:
    ends = flow.source, flow.destination
    return any(end.is_workload and not end.labels and not end.profiles for end in ends)


def _is_other_workload(recorded: FlowEnd) -> bool:
    return recorded.is_workload and recorded.labels.get(labels.ORCHESTRATOR) != labels.KUBERNETES


def _is_subject(namespace: str, options: LearnOptions) -> bool:
    if not namespace:
        return options.hosts
    return not options.namespaces or namespace in options.namespaces


def _groups_in(inventory: Cluster, ignored: Collection[str]) -> list[Group]:
    selectable = (entity for entity in inventory.entities if labels.ROLE not in entity.labels)
    return [group_of(entity.key.namespace, entity.labels, ignored) for entity in selectable]


def _manifests(
    subjects: Needs, selectors: dict[Group, GroupSelector], options: LearnOptions
) -> Iterator[Json]:
    writer = (KubernetesWriter if options.kubernetes else CalicoWriter)(selectors, options.staged)
    taken: set[tuple[str, str]] = set()
    for group, rules in subjects.items():
        namespace = group.namespace
        if namespace and (namespace, DEFAULT_DENY) not in taken:
            taken.add((namespace, DEFAULT_DENY))
            yield writer.policy(DEFAULT_DENY, namespace, None, {way: [] for way in rules})
        if namespace:
            rules = {way: some for way, some in rules.items() if some}
        if rules:
            name = next(n for n in _names(selectors[group]) if (namespace, n) not in taken)
            taken.add((namespace, name))
            yield writer.policy(name, namespace, group, rules)


def _names(selector: GroupSelector) -> Iterator[str]:
    words = re.findall(r"[a-z0-9]+", " ".join(value for _, value in selector.equal).lower())
    name = "-".join(["learned", *(words or ["unlabelled"])])[:_MAX_NAME].rstrip("-")
    yield name
    yield from (f"{name}-{number}" for number in count(2))


def _notes(
    subjects: Needs,
    selectors: dict[Group, GroupSelector],
    inventory: Cluster | None,
    options: LearnOptions,
) -> Iterator[str]:
    for group, ways in subjects.items():
        title = f"{group.namespace or 'hosts'}: {next(_names(selectors[group]))}"
        if not group.labels:
            yield f"{title} is for all that have no lasting label; give them labels"
        for way, some in ways.items():
            if any(isinstance(peer, Internet) for need in some for peer in need.peers):
                yield (
                    f"{title} allows {way} for all public addresses, "
                    f"since a port had more than {MAX_ADDRESSES} of them"
                )
            elif not options.internet and any(len(need.peers) > MAX_ADDRESSES for need in some):
                yield f"{title} lists many peers for {way}; for a public service, give --internet"
    governed = {group.namespace for group in subjects}
    if unseen := sorted(set(options.namespaces) - governed):
        yield f"no traffic was seen in {', '.join(unseen)}, so no policy is written there"
    if options.hosts and "" not in governed:
        yield "no traffic was seen for a host endpoint, so no policy is written for hosts"
    silent = [
        entity.key.path
        for entity in (inventory.entities if inventory else ())
        if isinstance(entity.endpoint, Workload)
        and entity.key.namespace in governed
        and group_of(entity.key.namespace, entity.labels, options.ignored_labels) not in subjects
    ]
    if silent:
        yield f"no traffic was seen for {first_few(sorted(silent))}, so none is allowed"
