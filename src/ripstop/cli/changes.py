"""What apply, delete and rollback share: previewing, sending, waiting and reporting a change."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import click

from ripstop.analysis.diff import Diff, diff
from ripstop.cli.connection import connect
from ripstop.cli.options.common import duration, unprotect_option
from ripstop.cli.options.target import ControllerTarget, controller_options
from ripstop.cli.output import json_option, print_json
from ripstop.cli.progress import progress
from ripstop.cli.reports import diff as report
from ripstop.controller.facts import facts_of
from ripstop.manifests import Document
from ripstop.messages.admin_pb2 import ApplyResponse, NodeStatus, ObjectChange
from ripstop.messages.facts import HOLDS_POLICY
from ripstop.plumbing.text import printable
from ripstop.policy.base import Key
from ripstop.policy.cluster import Cluster
from ripstop.protocols.admin import AdminClient
from ripstop.protocols.errors import TrialOpen

_TRIAL_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class ChangeOptions:
    controller: ControllerTarget
    dry_run: bool
    wait: bool
    timeout: float
    confirm_within: float | None
    unprotect: tuple[str, ...]
    as_json: bool


def change_options(command: Callable[..., Any]) -> Callable[..., Any]:
    @click.option(
        "--dry-run",
        is_flag=True,
        help="Change nothing; show the connections that would open and close.",
    )
    @click.option(
        "--wait",
        is_flag=True,
        help="Return when every host enforces it; exit 1 for a late host or an endpoint error.",
    )
    @click.option(
        "--timeout",
        type=duration,
        metavar="DURATION",
        default="60s",
        show_default=True,
        help="How long to wait for the hosts, or for an earlier change's confirmation.",
    )
    @click.option(
        "--confirm-within",
        type=duration,
        metavar="DURATION",
        help="Undo it unless `ripstop confirm` follows within this time.",
    )
    @unprotect_option
    @controller_options
    @json_option
    @functools.wraps(command)
    def with_options(**given: Any) -> Any:
        shared = {field.name: given.pop(field.name) for field in fields(ChangeOptions)}
        return command(options=ChangeOptions(**shared), **given)

    return with_options


def make_change(options: ChangeOptions, send: Callable[..., ApplyResponse]) -> None:
    """`send` takes the client, and the keywords `dry_run`, `confirm_within` and `unprotect`."""
    send = functools.partial(send, unprotect=options.unprotect)
    with connect(options.controller) as client:
        if options.dry_run:
            response = send(client, dry_run=True)
            with progress("comparing every connection"):
                difference = _connections_changed(client, response)
            preview(response, difference, options.as_json)
            return
        response = _send_after_open_trial(
            lambda: send(client, confirm_within=options.confirm_within or 0), options.timeout
        )
        result = describe(response)
        if not options.as_json:
            print_changes(response)
            if response.confirm_within_ms:
                seconds = response.confirm_within_ms / 1000
                click.echo(f"undone in {seconds:g} s, unless you run: ripstop confirm")
        if options.wait:
            with progress(f"waiting for the hosts to enforce revision {response.revision}"):
                result["behind"] = client.wait(response.revision, options.timeout)
            nodes = client.status().nodes
            result["errors"] = _endpoints_in_error(nodes)
            if not options.as_json:
                _print_outcome(nodes, response.revision, result["behind"], result["errors"])
    if options.as_json:
        print_json(result)
    if result.get("behind") or result.get("errors"):
        raise SystemExit(1)


def change_as_json(change: ObjectChange) -> dict[str, str]:
    key = change.key
    return {"action": change.action, "kind": key.kind, "namespace": key.namespace, "name": key.name}


def change_as_text(change: ObjectChange) -> str:
    path = "/".join(filter(None, (change.key.namespace, change.key.name)))
    return printable(f"{change.action} {change.key.kind} {path}")


def describe(response: ApplyResponse) -> dict[str, Any]:
    changes = [change_as_json(change) for change in response.changes]
    result = {"revision": response.revision, "changes": changes, "unchanged": response.unchanged}
    if response.lock_outs:
        result["lock_outs"] = list(response.lock_outs)
    if response.confirm_within_ms:
        result["confirm_within_s"] = response.confirm_within_ms / 1000
    return result


def print_changes(response: ApplyResponse, heading: str = "") -> None:
    for change in response.changes:
        click.echo(change_as_text(change))
    heading = heading or f"revision {response.revision}"
    click.echo(f"{heading}: {len(response.changes)} changed, {response.unchanged} unchanged")
    for lock_out in response.lock_outs:
        click.echo(printable(f"warning: {lock_out}"), err=True)


def _send_after_open_trial(send: Callable[[], ApplyResponse], timeout: float) -> ApplyResponse:
    deadline, has_said = time.monotonic() + timeout, False
    while True:
        try:
            with progress("sending the change"):
                return send()
        except TrialOpen as error:
            if time.monotonic() >= deadline:
                raise
            if not has_said:
                click.echo(f"waiting: {error}", err=True)
                has_said = True
            time.sleep(_TRIAL_POLL_SECONDS)


def _endpoints_in_error(nodes: Sequence[NodeStatus]) -> list[dict[str, str]]:
    """A host reports these together with its revision, so they are no older than that."""
    return [
        {"host": node.name, "kind": each.kind, "name": each.name, "reason": each.reason}
        for node in nodes
        for each in node.endpoints
        if each.status == "error"
    ]


def _print_outcome(
    nodes: Sequence[NodeStatus], revision: int, behind: list[str], errors: list[dict[str, str]]
) -> None:
    holding = [node.name for node in nodes if node.facts.problem == HOLDS_POLICY]
    if not nodes:
        click.echo("no host has joined yet, so nothing enforces it")
    elif not (behind or errors or holding):
        click.echo(f"every host enforces revision {revision}")
    for node in (node for node in nodes if node.name in behind):
        cause = node.health_report or "it is slow" if node.live else "it is silent"
        click.echo(printable(f"{node.name} is still at revision {node.applied_revision}: {cause}"))
    for name in holding:
        click.echo(printable(f"{name}: {HOLDS_POLICY}"))
    for error in errors:
        click.echo(
            printable("{host}: {kind} endpoint {name} is in error: {reason}".format(**error))
        )


def preview(response: ApplyResponse, difference: Diff, as_json: bool) -> None:
    if as_json:
        print_json(
            describe(response) | {"dry_run": True, "connections": report.as_json(difference)}
        )
        return
    print_changes(response, "dry run")
    click.echo(f"\n{report.as_text(difference)}")


def _connections_changed(client: AdminClient, response: ApplyResponse) -> Diff:
    old = [Document.from_json(stored.document).object for stored in client.get().objects]
    changed = {Key(c.key.kind, c.key.namespace, c.key.name) for c in response.changes}
    new = [item for item in old if item.key not in changed]
    new += (Document.from_json(text).object for text in response.documents)
    facts = facts_of(client.status().nodes)
    return diff(Cluster(old, facts=facts), Cluster(new, facts=facts))
