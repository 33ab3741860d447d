"""How the demo tells what it saw."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict

import click

from ripstop.analysis.wording import first_few
from ripstop.cli.output import print_table
from ripstop.lab.plan import Plan
from ripstop.lab.probes import Outcome
from ripstop.lab.tour import MAX_WORKLOADS, Attempt, Step, Tour
from ripstop.plumbing.text import printable
from ripstop.policy.cluster import Cluster

_MAX_NAMES = 5


def print_plan(folder: str, cluster: Cluster, plan: Plan, backend: str) -> None:
    counts = f"workloads: {len(cluster.workloads)}, policies: {len(cluster.policies)}"
    _say(f"Read {folder} ({counts}).")
    if len(cluster.workloads) > MAX_WORKLOADS:
        _say(f"The demo takes the first {MAX_WORKLOADS} workloads.")
    _say(f"Starting a controller and throw-away hosts, which filter with {backend}:")
    for host in plan.hosts:
        names = [one.name for one in plan.workloads if one.host == host.name]
        _say(f"  {host.name}: {first_few(names) or 'nobody'}")
    for reason in plan.left_out.values():
        _say(f"  {reason}")


def print_tour(folder: str, tour: Tour) -> None:
    _heading("Who reaches whom, by real packets")
    tried = [one for one in tour.attempts if one.outcome != Outcome.IMPOSSIBLE]
    by_target: defaultdict[tuple[str, str], list[Attempt]] = defaultdict(list)
    for attempt in tried:
        by_target[attempt.destination, attempt.port].append(attempt)
    rows = ((*target, _reached_by(attempts)) for target, attempts in by_target.items())
    print_table(("TO", "PORT", "REACHED BY"), rows)
    allowed = sum(one.outcome == Outcome.ALLOWED for one in tried)
    denied = sum(one.outcome == Outcome.DENIED for one in tried)
    _say(f"Of {len(tried)} attempts, {allowed} got through and the kernel dropped {denied}.")
    for step in tour.steps:
        _print_step(step)
    if not tour.steps:
        _heading("No single label decides any of these, so there is no verdict to flip")
    if tour.surprises:
        _heading("These packets did not do what the policy says")
        for attempt in tour.surprises:
            _print_attempt(attempt)
    _heading("The lab is gone. To go on:")
    shown = next((step.attempts[0] for step in tour.steps), tour.attempts[0])
    path = shlex.quote(folder)
    _say(f"  ripstop explain -f {path} {shown.source} {shown.destination} {shown.port}")
    _say(f"  ripstop lab -f {path}")


def as_data(tour: Tour) -> dict[str, object]:
    return asdict(tour) | {"surprises": [asdict(attempt) for attempt in tour.surprises]}


def _print_step(step: Step) -> None:
    label = f"{step.label}={step.value}"
    _heading(f"Taking the label {label} off {step.workload}" if step.removed else "Putting it back")
    _say(f"  in force on every host after {step.seconds * 1000:.0f} ms")
    for attempt in step.attempts[:_MAX_NAMES]:
        _print_attempt(attempt)
    if len(step.attempts) > _MAX_NAMES:
        _say(f"  and {len(step.attempts) - _MAX_NAMES} more")


def _print_attempt(attempt: Attempt) -> None:
    flow = printable(f"{attempt.source} -> {attempt.destination} {attempt.port}")
    colour = "green" if attempt.outcome == Outcome.ALLOWED else "red"
    detail = f" ({printable(attempt.detail)})" if attempt.detail else ""
    click.echo(f"  {flow}: {click.style(attempt.outcome.value, fg=colour)}{detail}")


def _reached_by(attempts: Sequence[Attempt]) -> str:
    reached = [one.source for one in attempts if one.outcome == Outcome.ALLOWED]
    others = [one.source for one in attempts if one.outcome != Outcome.ALLOWED]
    if not others:
        return "everyone"
    if len(others) < len(reached):
        return f"everyone but {first_few(others)}"
    return first_few(reached) or "nobody"


def _heading(text: str) -> None:
    click.secho(f"\n{printable(text)}", bold=True)


def _say(text: str) -> None:
    click.echo(printable(text))
