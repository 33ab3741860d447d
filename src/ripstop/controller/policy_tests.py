"""Refuses an edit that breaks an expectation of a stored PolicyTest."""

from collections.abc import Iterable, Iterator, Sequence

from ripstop.analysis.expectations import TableError
from ripstop.analysis.questions import spell_traffic
from ripstop.analysis.results import evaluate, flows_of, results
from ripstop.controller.catalog import Catalog
from ripstop.controller.edits import Edit
from ripstop.controller.facts import facts_of
from ripstop.controller.nodes import Nodes
from ripstop.policy.base import Object
from ripstop.policy.cluster import Cluster
from ripstop.policy.policies import Action
from ripstop.policy.policy_tests import PolicyTest, Row
from ripstop.policy.stateful_sets import with_pods_apart
from ripstop.policy.verdict import verdict


def broken_expectations(catalog: Catalog, nodes: Nodes, edit: Edit) -> Iterator[str]:
    """One that had already stopped holding, as a new workload can bring about, stops no edit."""
    old = catalog.objects
    stored_tests = (item for item in catalog.of_kinds("PolicyTest") if item.key not in edit.changes)
    candidates = (*stored_tests, *edit.objects.values()) if edit.changes else ()
    if not (tests := [item for item in candidates if isinstance(item, PolicyTest)]):
        return

    def cluster_of(objects: Iterable[Object]) -> Cluster:
        return with_pods_apart(Cluster(objects, facts=facts_of(nodes.statuses())))[0]

    after = cluster_of(filter(None, {**old, **edit.objects}.values()))
    for test in tests:
        failures = _failures(after, test.rows)
        stored = old.get(test.key)
        kept = {str(row) for row in stored.rows} if isinstance(stored, PolicyTest) else set()
        earlier = [row for row in test.rows if row.line in failures and str(row) in kept]
        excused = _failures(cluster_of(old.values()), earlier) if earlier else {}
        for row in (row for row in test.rows if row.line in failures and row.line not in excused):
            yield (
                f"{test.key} expects `{row}`, but {failures[row.line]}; "
                "if that is meant, change the test in the same apply"
            )


def _failures(cluster: Cluster, rows: Sequence[Row]) -> dict[int, str]:
    """By line."""
    try:
        asked = flows_of(rows, cluster)
    except TableError as error:
        problems = dict(error.problems)
        return problems | _failures(cluster, [row for row in rows if row.line not in problems])
    failures = {}
    for result in results(asked, evaluate(cluster, (flow for _, flow in asked))):
        if not result.passed:
            flow, answer = result.flow, verdict(cluster, result.flow)
            deciding = [c for c in answer.checks if answer.allowed or c.action is Action.DENY]
            reasons = "; ".join(f"{check.direction}: {check.reason}" for check in deciding)
            failures[result.row.line] = (
                f"{flow.source.name} -> {flow.destination.name} {spell_traffic(flow)} would be "
                f"{'allowed' if answer.allowed else 'denied'} ({reasons or 'nothing polices it'})"
            )
    return failures
