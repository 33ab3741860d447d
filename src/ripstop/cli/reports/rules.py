"""The result of `ripstop rules`, as a table and as JSON."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from ripstop.analysis.wording import count, some_of
from ripstop.cli.reports.published_notes import overruled
from ripstop.manifests.rule_list.listing import Listed
from ripstop.messages.facts import HOLDS_POLICY
from ripstop.policy.cluster import Cluster
from ripstop.policy.inventory import HostEndpoint
from ripstop.policy.one_line import ONE_LINE_TIERS
from ripstop.policy.policies import Direction
from ripstop.policy.protection import closed_by_default

HEADER = "#", "RULE", "HITS", "COMMENT"


def as_rows(cluster: Cluster, listed: Sequence[Listed]) -> Iterator[tuple[object, ...]]:
    """Other policies stand where they are judged, so that the order tells the whole story."""
    own = {each.policy.key: each for each in listed}
    enforced = (each for each in cluster.policies if not each.staged or each.key in own)
    # Policies for the early stages are judged before all tiers.
    ordered = sorted(enforced, key=lambda each: (not each.do_not_track, not each.pre_dnat))
    for tier, policies in groupby(ordered, key=lambda each: each.tier):
        if tier not in ONE_LINE_TIERS:
            yield "", f"(tier {tier}: {some_of([each.key.path for each in policies], 2)})", "", ""
            continue
        for rule in (own[each.key] for each in policies):
            hits = _hits(cluster, rule)
            yield rule.number, rule.text, f"{sum(hits.values()):,}" if hits else "-", rule.comment


def as_json(cluster: Cluster, listed: Listed) -> dict[str, object]:
    hits = _hits(cluster, listed)
    return {
        "number": listed.number,
        "rule": listed.rule and listed.rule.text,
        "name": listed.policy.key.name,
        "comment": listed.comment,
        "hits": sum(hits.values()) if hits else None,
        "hits_by_host": hits,
    }


def notes(cluster: Cluster, listed: Sequence[Listed]) -> Iterator[str]:
    yield from overruled(cluster, listed)
    for kind, noun in (("Ban", "ban"), ("BlockList", "block list")):
        if found := sum(key.kind == kind for key in cluster.objects):
            yield f"before any rule: {count(found, noun)}; see `ripstop get {kind.lower()}s`"
    hosts = (each for each in cluster.entities if isinstance(each.endpoint, HostEndpoint))
    nodes = {each.endpoint.node for each in hosts if each.endpoint}
    nodes -= {name for name, facts in cluster.facts.items() if facts.problem == HOLDS_POLICY}
    if left_open := sorted(nodes - closed_by_default(cluster.objects.values(), Direction.INGRESS)):
        yield f"what no rule names is open on {some_of(left_open)}; `ripstop protect` closes it"
    for name, facts in cluster.facts.items():
        if facts.problem:
            yield f"{name}: {facts.problem}"
        if facts.audits:
            yield f"{name}: --audit lets through what these rules deny"


def _hits(cluster: Cluster, listed: Listed) -> dict[str, int]:
    name = listed.policy.key.name
    return {node: facts.hits[name] for node, facts in cluster.facts.items() if name in facts.hits}
