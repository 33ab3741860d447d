"""`ripstop get`"""

from collections.abc import Sequence

import click

from ripstop.analysis.wording import count
from ripstop.cli.connection import connect
from ripstop.cli.lookup import EVERY_NAMESPACE, find_objects, namespace_option
from ripstop.cli.options.target import ControllerTarget, controller_options
from ripstop.cli.output import json_option, print_json, print_table
from ripstop.manifests import Document, to_yaml
from ripstop.messages.admin_pb2 import StoredObject
from ripstop.plumbing.clock import timestamp
from ripstop.policy.bans import Ban
from ripstop.policy.base import Object
from ripstop.policy.inventory import (
    Attachment,
    HostEndpoint,
    IPPool,
    StagedHostEndpoint,
    Tunnel,
    Workload,
)
from ripstop.policy.policies import Policy, Tier


@click.command()
@click.argument("kind")
@click.argument("name", default="")
@namespace_option
@click.option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace.")
@click.option("-o", "--output", type=click.Choice(["table", "yaml", "json"]), default="table")
@controller_options
@json_option
def command(
    kind: str,
    name: str,
    namespace: str,
    all_namespaces: bool,
    output: str,
    controller: ControllerTarget,
    as_json: bool,
) -> None:
    """List stored objects of one KIND, or with `all` everything in every namespace.

    \b
    Examples:
      ripstop get networkpolicies -A
      ripstop get gnp default-deny -o yaml
    """
    with connect(controller) as client:
        found = find_objects(client, kind, EVERY_NAMESPACE if all_namespaces else namespace, name)
    if output == "table" and not as_json:
        _print_rows(found)
        return
    bodies = [Document.from_json(one.document).exported(str(one.revision)) for one in found]
    if output == "yaml" and not as_json:
        click.echo(to_yaml(bodies), nl=False)
    elif name and len(bodies) == 1:
        print_json(bodies[0])
    else:
        print_json({"apiVersion": "v1", "kind": "List", "items": bodies})


def _print_rows(found: Sequence[StoredObject]) -> None:
    if not found:
        click.echo("nothing found", err=True)
        return
    rows = []
    for stored in found:
        item = Document.from_json(stored.document).object
        kind, namespace, name = item.key
        rows.append((kind, namespace or "-", name, stored.revision, _details(item)))
    print_table(("KIND", "NAMESPACE", "NAME", "REVISION", "DETAILS"), rows)


def _details(item: Object) -> str:
    match item:
        case Policy():
            return f"tier {item.tier}, {_order(item.order)}, {' and '.join(item.types)}"
        case Tier():
            return f"{_order(item.order)}, default {item.default_action}"
        case Workload() | HostEndpoint() | Attachment():
            return " ".join(
                filter(None, (item.node, item.interface_name, *map(str, item.addresses)))
            )
        case Tunnel():
            return " ".join(map(str, item.addresses))
        case StagedHostEndpoint(endpoint=proposed):
            labels = (f"{key}={value}" for key, value in proposed.labels.items())
            return " ".join((_details(proposed), *labels))
        case IPPool():
            return str(item.cidr)
        case Ban(networks=networks, until_ms=until):
            what = networks.text.strip() if len(networks) == 1 else count(len(networks), "network")
            end = f"until {timestamp(until)}" if until else ""
            return ", ".join(filter(None, (what, end, item.reason)))
    return ""


def _order(order: float | None) -> str:
    return "no order" if order is None else f"order {order:.10g}"
