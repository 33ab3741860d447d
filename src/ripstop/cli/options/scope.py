"""The options that narrow a matrix or a diff."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import click

from ripstop.analysis.scope import OUTSIDE, Scope, is_named
from ripstop.analysis.traffic import VERSIONS
from ripstop.cli.output import BadInput
from ripstop.policy.cluster import Cluster
from ripstop.policy.spelling import did_you_mean

ip_version_option = click.option(
    "--ip-version", type=click.Choice([4, 6]), help="Consider only this family."
)

interface_option = click.option(
    "--interface",
    metavar="NAME",
    help="For rules that match on it: the one by which packets enter and leave hosts.",
)

_PATTERN = "a name, a pattern such as 'shop/*', or 'outside'. May repeat."


def scope_options(command: Callable[..., Any]) -> Callable[..., Any]:
    @click.option("--from", "sources", metavar="END", multiple=True, help=f"Only from {_PATTERN}")
    @click.option(
        "--to", "destinations", metavar="END", multiple=True, help="Only to these, or domains."
    )
    @ip_version_option
    @functools.wraps(command)
    def with_scope(
        sources: tuple[str, ...], destinations: tuple[str, ...], ip_version: int | None, **rest: Any
    ) -> Any:
        versions = (ip_version,) if ip_version else VERSIONS
        return command(scope=Scope(sources, destinations, versions), **rest)

    return with_scope


def check_scope(scope: Scope, clusters: Iterable[Cluster]) -> None:
    """A misspelt name must not pass for a workload that has no traffic."""
    clusters = list(clusters)
    ends = [end for each in clusters for end in (*each.workloads.values(), *each.hosts.values())]
    names = [OUTSIDE, *(end.name for end in ends)]
    domains = scope.domains(clusters[-1])
    for pattern in (*scope.sources, *(each for each in scope.destinations if each not in domains)):
        if not any(is_named(name, [pattern]) for name in names):
            hint = did_you_mean(pattern, names) or "write namespace/name, host:NAME or outside"
            raise BadInput(f"{pattern!r} names no workload or host; {hint}")
    in_family = (end.address(v) or not end.addresses for end in ends for v in scope.versions)
    if ends and not any(in_family):
        raise BadInput(f"no workload or host has an IPv{scope.versions[0]} address")
