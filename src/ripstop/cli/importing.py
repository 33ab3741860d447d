"""What `ripstop import` does with the rules that it has read: lists, prints or applies them."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click

from ripstop.agent.ssh import SshPorts, configured_ports
from ripstop.analysis.diff import diff
from ripstop.analysis.wording import count, some_of
from ripstop.cli.changes import ChangeOptions, make_change, preview
from ripstop.cli.local_service import is_fresh, start_if_fresh
from ripstop.cli.one_line import read_cluster
from ripstop.cli.output import BadInput, print_json, print_notes
from ripstop.cli.reports.policy_notes import overtaken_denies
from ripstop.controller.catalog import key_message
from ripstop.kernel.forwarding import is_router
from ripstop.manifests import Document, Manifests, one_line_words, to_yaml
from ripstop.manifests.calico_inventory import HOST_LABEL
from ripstop.manifests.importing.failsafes import allow_for_failsafes
from ripstop.manifests.importing.firewall import Difference, Effect, Firewall
from ripstop.manifests.importing.writing import documents
from ripstop.manifests.one_line_words import ANYONE, End
from ripstop.messages.admin_pb2 import ApplyResponse, ObjectChange
from ripstop.plumbing.text import printable
from ripstop.policy.cluster import Cluster
from ripstop.policy.inventory import HostEndpoint
from ripstop.policy.one_line import DEFAULTS_TIER, RULES_TIER
from ripstop.policy.policies import Policy


class ImportOptions(NamedTuple):
    apply: bool
    host: str
    skip_unsupported: bool
    ssh_ports: tuple[int, ...]


def finish_import(
    firewall: Firewall, root: Path, how: ImportOptions, options: ChangeOptions
) -> None:
    if how.host and not re.fullmatch(r"[A-Za-z0-9_.-]+", how.host):
        raise BadInput(f"{how.host!r} is not a host's name; `ripstop status` lists them")
    applies = how.apply or options.dry_run
    if not applies and (options.wait or options.confirm_within):
        raise click.UsageError("--wait and --confirm-within need --apply")
    host = one_line_words.end(f"host:{how.host}") if how.host else ANYONE
    found = SshPorts().current() if root == Path("/") else configured_ports(root) or {22}
    allow_for_failsafes(firewall, how.ssh_ports or found)
    firewall.drops_routed_defaults(is_router=is_router(root))
    if not how.ssh_ports:
        ports = " and ".join(map(str, sorted(found)))
        message = f"SSH is taken to be on port {ports}; if it is not, give --ssh-port"
        firewall.differs(firewall.origin, Effect.NOTE, message)
    differences = sorted(set(firewall.differences))
    losses = [each for each in differences if each.effect is not Effect.NOTE]
    listed = [printable(f"{each.origin}: {each.effect}: {each.message}") for each in losses]
    if listed:
        click.echo("\n".join(listed), err=True)
    if listed and not how.skip_unsupported:
        raise BadInput(
            f"{count(len({each.origin for each in losses}), 'line')} cannot be carried over, so "
            "nothing was imported; to go on as listed, add --skip-unsupported"
        )
    print_notes(_notes(differences))
    if applies:
        _apply(firewall, host, how, options)
        return
    bodies = [document.exported() for document in documents(firewall, host)]
    if options.as_json:
        print_json({"manifests": bodies, "differences": list(map(_as_json, differences))})
    else:
        remarks = "".join(f"# {line}\n" for line in listed)
        click.echo(remarks + to_yaml(bodies, compact=True), nl=False)


def _notes(differences: Iterable[Difference]) -> list[str]:
    """One for each message and file, with all its lines."""
    lines: dict[tuple[str, str], list[str]] = {}
    for (file, line), effect, message in differences:
        if effect is Effect.NOTE:
            lines.setdefault((file, message), []).extend([str(line)] if line else [])
    return [
        f"{file}:{','.join(numbers)}: {message}" if numbers else message
        for (file, message), numbers in lines.items()
    ]


def _as_json(difference: Difference) -> dict[str, object]:
    (file, line), effect, message = difference
    return {"file": file, "line": line, "effect": effect.value, "message": message}


def _apply(firewall: Firewall, host: End, how: ImportOptions, options: ChangeOptions) -> None:
    made = documents(firewall, host)
    present = read_cluster(options.controller)
    cluster, stored = present.cluster(), present.documents
    _check_hosts(how.host, cluster)
    keys = {document.key for document in made}
    specs = (each.body.get("spec") or {} for each in stored if each.key not in keys)
    others = [spec for spec in specs if spec.get("tier") in (RULES_TIER, DEFAULTS_TIER)]
    if others:
        made = documents(firewall, host, int(max(spec.get("order") or 0 for spec in others)) + 1)
        print_notes([f"this comes after {count(len(others), 'earlier rule')}; see `ripstop rules`"])
    _check_denies(present, made, how.skip_unsupported or options.dry_run)
    if options.dry_run and is_fresh(options.controller):
        created = [ObjectChange(key=key_message(each.key), action="created") for each in made]
        outcome = Manifests([*stored, *made], facts=present.facts).cluster()
        preview(ApplyResponse(changes=created), diff(cluster, outcome), options.as_json)
        return
    start_if_fresh(options)
    texts = [document.to_json() for document in made]
    # The old firewall may be turned off as soon as this returns.
    make_change(replace(options, wait=True), lambda client, **how: client.apply(texts, **how))


def _check_denies(present: Manifests, made: list[Document], may_go_on: bool) -> None:
    objects = {each.key: each.object for each in present.documents}
    new = (each.object for each in made if each.key not in objects)
    policies = [each for each in new if isinstance(each, Policy)]
    objects |= {each.key: each.object for each in made}
    if later := overtaken_denies(Cluster(objects.values(), facts=present.facts), policies):
        message = f"the imported allows come before the Deny rules of {some_of(later)}"
        if not may_go_on:
            raise BadInput(
                f"{message}, so nothing was imported; --dry-run shows what would open. Move those "
                f"to a tier before {RULES_TIER}, or to go on, add --skip-unsupported"
            )
        print_notes([message])


def _check_hosts(name: str, cluster: Cluster) -> None:
    endpoints = (each for each in cluster.entities if isinstance(each.endpoint, HostEndpoint))
    policed = {each.labels[HOST_LABEL] for each in endpoints if HOST_LABEL in each.labels}
    hosts = sorted({*cluster.facts, *policed})
    if name and name not in hosts:
        raise BadInput(f"no host is called {name}; there are: {some_of(hosts) or 'none'}")
    if not name and len(hosts) > 1:
        raise BadInput(
            f"one host's rules would govern all {len(hosts)} hosts ({some_of(hosts)}); give "
            "--host NAME, or if you mean all, print the rules and give them to `ripstop apply`"
        )
    if not (name in policed if name else policed):
        raise BadInput(
            f"the rules would govern no host, because no HostEndpoint has the label {HOST_LABEL}"
            f"{name and f'={name}'}; for a joined host, run `ripstop enforce` first"
        )
