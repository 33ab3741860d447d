"""`ripstop diff --flows`: the recorded traffic that proposed manifests would deny."""

from collections.abc import Sequence

import click

from ripstop.analysis.replay import with_staged_enforced, would_break
from ripstop.analysis.scope import OUTSIDE, Scope, is_named
from ripstop.analysis.vocabulary import domains_of
from ripstop.cli.output import BadInput, print_json, print_notes, print_table
from ripstop.cli.reports import flows as report
from ripstop.cli.reports.diff import breaks_as_markdown
from ripstop.flows.record import FlowRecord
from ripstop.policy.cluster import Cluster


def diff_flows(
    flows: Sequence[FlowRecord],
    old: Cluster | None,
    new: Cluster,
    scope: Scope,
    form: str,
    notes: list[str],
) -> bool:
    """Returns whether anything would break."""
    if any(policy.staged for policy in new.policies):
        notes.append("the new staged policies are taken as enforced")
    flows = [flow for flow in flows if _is_within(scope, flow)]
    if not flows:
        raise BadInput("no recorded flow is within that scope; `ripstop flows` lists them")
    enforced = with_staged_enforced(new)
    breaks = list(would_break(flows, old, enforced))
    notes += _doubts_about_domains(flows, old, enforced)
    header, *rows = report.break_rows(breaks)
    summary = f"{len(breaks):,} of {len(flows):,} recorded flows would break."
    if form == "json":
        broken = list(map(report.break_as_json, breaks))
        print_json({"replayed": len(flows), "would_break": broken, "notes": notes})
    elif form == "markdown":
        click.echo(breaks_as_markdown(summary, header, rows, notes))
    else:
        if rows:
            print_table(header, rows)
        click.echo(summary)
        print_notes(notes)
    return bool(breaks)


def _doubts_about_domains(
    flows: Sequence[FlowRecord], old: Cluster | None, new: Cluster
) -> list[str]:
    """Such a flow is listed though a domain allows it, or left out though `new` takes that away."""
    if not domains_of([old, new] if old else [new]):
        return []
    outward = (
        f for f in flows if not (f.destination.is_workload or f.destination.is_host or f.domains)
    )
    if not (count := sum(1 for _ in would_break(outward, None, new))):
        return []
    return [
        f"flows to outside addresses that only a domain rule could allow: {count:,}. The log has "
        "no domains for them, so they count as denied; `ripstop diff OLD NEW` compares those"
    ]


def _is_within(scope: Scope, flow: FlowRecord) -> bool:
    for end, patterns in ((flow.source, scope.sources), (flow.destination, scope.destinations)):
        name = end.name if end.is_workload or end.is_host else OUTSIDE
        if patterns and not is_named(name, patterns):
            return False
    return (6 if ":" in flow.source.address else 4) in scope.versions
