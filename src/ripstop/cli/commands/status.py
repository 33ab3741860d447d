"""`ripstop status`"""

from collections import defaultdict
from collections.abc import Iterable

import click

from ripstop.analysis.wording import some_of
from ripstop.cli.connection import connect
from ripstop.cli.options.target import ControllerTarget, controller_options
from ripstop.cli.output import json_option, print_json, print_table
from ripstop.cli.reports import encryption
from ripstop.messages.admin_pb2 import MirrorStatus, NodeStatus, StatusResponse
from ripstop.messages.feed_pb2 import Failsafe
from ripstop.plumbing.text import printable
from ripstop.policy.network import protocol_name
from ripstop.protocols.admin import host_state


@click.command()
@click.option("--endpoints", is_flag=True, help="List the endpoints that are up, too.")
@controller_options
@json_option
def command(endpoints: bool, controller: ControllerTarget, as_json: bool) -> None:
    """Show each host's health, revision and failsafes, and the endpoints that are not up.

    \b
    Example:
      ripstop status --endpoints
    """
    with connect(controller) as client:
        status = client.status()
    if as_json:
        print_json(_as_json(status))
        return
    click.echo(f"revision {status.revision}, {sum(status.objects.values())} objects")
    if status.HasField("trial"):
        click.echo(
            f"revision {status.trial.revision} is undone in "
            f"{status.trial.remaining_ms / 1000:.0f} s, unless you run: ripstop confirm"
        )
    if status.HasField("kubernetes"):
        _print_kubernetes(status.kubernetes)
    if encryption.state(status) != "off" or not encryption.is_settled(status):
        click.echo("\n".join(encryption.summary(status)))
    if not status.nodes:
        click.echo("no host has joined yet")
        return
    click.echo()
    print_table(
        ("HOST", "STATE", "REVISION", "ENDPOINTS", "PROTECTED", "NOTE"), map(_as_row, status.nodes)
    )
    _print_failsafes(status.nodes)
    rows = [
        (node.name, endpoint.name, endpoint.kind, endpoint.status, endpoint.reason)
        for node in status.nodes
        for endpoint in sorted(node.endpoints, key=lambda endpoint: endpoint.name)
        if endpoints or endpoint.status != "up"
    ]
    if rows:
        click.echo()
        print_table(("HOST", "ENDPOINT", "KIND", "STATUS", "REASON"), rows)


def _print_failsafes(nodes: Iterable[NodeStatus]) -> None:
    """Hosts with the same ones share a line."""
    alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for node in (node for node in nodes if node.HasField("facts")):
        failsafes = node.facts.failsafes
        ways = ([f for f in failsafes if f.is_inbound == inbound] for inbound in (True, False))
        alike[tuple(", ".join(map(_as_text, way)) or "none" for way in ways)].append(node.name)
    if alike:
        click.echo()
        rows = ((some_of(names), *ways) for ways, names in alike.items())
        print_table(("FAILSAFES OF", "INBOUND", "OUTBOUND"), rows)


def _as_text(failsafe: Failsafe) -> str:
    text = f"{protocol_name(failsafe.protocol)}/{failsafe.port}"
    if failsafe.net:
        text += f" {'from' if failsafe.is_inbound else 'to'} {failsafe.net}"
    if failsafe.is_ssh:
        state = _state(failsafe)
        text += " (SSH)" if state == "open" else f" (SSH, {state} by policy)"
    return text


def _state(failsafe: Failsafe) -> str:
    return (
        "taken over" if failsafe.is_taken_over else "narrowed" if failsafe.is_narrowed else "open"
    )


def _failsafe_as_json(failsafe: Failsafe) -> dict[str, object]:
    return {
        "direction": "inbound" if failsafe.is_inbound else "outbound",
        "protocol": protocol_name(failsafe.protocol),
        "port": failsafe.port,
        "net": failsafe.net or None,
        "ssh": failsafe.is_ssh,
        "state": _state(failsafe),
    }


def _print_kubernetes(mirror: MirrorStatus) -> None:
    waiting = f", changes that wait for the trial to end: {mirror.waiting}" * bool(mirror.waiting)
    click.echo(f"Kubernetes: {'in sync' if mirror.in_sync else 'not in sync'}{waiting}")
    for problem in mirror.problems:
        click.echo(f"  {printable(problem)}")


def _as_row(node: NodeStatus) -> tuple[object, ...]:
    up = sum(endpoint.status == "up" for endpoint in node.endpoints)
    endpoints = f"{up}/{len(node.endpoints)} up"
    protected = {True: "yes", False: "no", None: "unknown"}[_is_protected(node)]
    return (
        node.name,
        host_state(node),
        node.applied_revision,
        endpoints,
        protected,
        node.health_report,
    )


def _is_protected(node: NodeStatus) -> bool | None:
    """Nobody can tell of a host that is silent, or that does not enforce what it should."""
    return node.protected if node.live and (node.healthy or not node.protected) else None


def _as_json(status: StatusResponse) -> dict[str, object]:
    trial = {"revision": status.trial.revision, "remaining_s": status.trial.remaining_ms / 1000}
    mirror = status.kubernetes
    kubernetes = {
        "in_sync": mirror.in_sync,
        "waiting": mirror.waiting,
        "problems": list(mirror.problems),
    }
    hosts = [
        {
            "name": node.name,
            "state": host_state(node),
            "protected": _is_protected(node),
            "addresses": list(node.addresses),
            "note": node.health_report,
            "applied_revision": node.applied_revision,
            "last_seen": node.last_seen_ms / 1000,
            "failsafes": list(map(_failsafe_as_json, node.facts.failsafes))
            if node.HasField("facts")
            else None,
            "endpoints": [
                {"name": e.name, "kind": e.kind, "status": e.status, "reason": e.reason}
                for e in node.endpoints
            ],
        }
        for node in status.nodes
    ]
    return {
        "revision": status.revision,
        "objects": dict(sorted(status.objects.items())),
        "trial": trial if status.HasField("trial") else None,
        "kubernetes": kubernetes if status.HasField("kubernetes") else None,
        "encryption": encryption.as_json(status),
        "hosts": hosts,
    }
