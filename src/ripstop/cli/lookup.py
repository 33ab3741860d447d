"""Naming stored objects as kubectl does: KIND, NAME and a namespace."""

from collections.abc import Sequence

import click

from ripstop.cli.output import BadInput, as_bad_input
from ripstop.manifests import find_kinds
from ripstop.messages.admin_pb2 import StoredObject
from ripstop.protocols.admin import AdminClient

EVERY_NAMESPACE = ""

namespace_option = click.option(
    "-n",
    "--namespace",
    default="default",
    show_default=True,
    help="Where a namespaced kind is looked for.",
)


def find_objects(
    client: AdminClient, kind_text: str, namespace: str, name: str = ""
) -> Sequence[StoredObject]:
    """`name` may be NAMESPACE/NAME. One that names nothing is an error."""
    if "/" in name:
        namespace, name = name.split("/", 1)
    if kind_text.lower() == "all":
        return client.get(name=name).objects
    with as_bad_input(ValueError):
        kinds = find_kinds(kind_text)
    found = [
        stored
        for kind in kinds
        for stored in client.get(kind.name, namespace if kind.namespaced else "", name).objects
    ]
    if name and not found:
        place = f" in the namespace {namespace}" if namespace and kinds[0].namespaced else ""
        raise BadInput(
            f"there is no {kind_text} {name!r}{place}; `ripstop get {kind_text} -A` lists them"
        )
    return found
