"""`ripstop enforce`"""

from collections.abc import Sequence

import click

from ripstop.cli.changes import ChangeOptions, change_options, make_change
from ripstop.cli.connection import connect
from ripstop.cli.output import BadInput
from ripstop.manifests import Document
from ripstop.manifests.hosts import accepted, as_network_set
from ripstop.messages.admin_pb2 import Key
from ripstop.plumbing.text import printable


@click.command()
@click.argument("names", metavar="HOST...", nargs=-1, required=True)
@click.option(
    "--labels-only",
    is_flag=True,
    help="Let rules match the hosts by their labels, but police none of their traffic yet.",
)
@change_options
def command(names: Sequence[str], labels_only: bool, options: ChangeOptions) -> None:
    """Accept the HostEndpoints that hosts proposed with `ripstop join --label`.

    A host chooses its own labels, so read them before you accept them.

    \b
    Examples:
      ripstop enforce web-1 db-1 --dry-run
      ripstop enforce web-1 db-1 --wait --confirm-within 60s
    """
    documents, superseded = [], []
    with connect(options.controller) as client:
        for name in dict.fromkeys(names):
            found = client.get("StagedHostEndpoint", "", name).objects if name else []
            if not found:
                raise BadInput(
                    f"{name!r} has staged nothing; see `ripstop get stagedhostendpoints`"
                )
            if client.get("HostEndpoint", "", name).objects:
                raise BadInput(f"{name} has a HostEndpoint already; see `ripstop get hep {name}`")
            staged = Document.from_json(found[0].document)
            click.echo(_describe(staged), err=True)
            network_set = as_network_set(staged)
            documents.append((network_set if labels_only else accepted(staged)).to_json())
            if not labels_only and client.get(*network_set.key).objects:
                superseded.append(Key(**network_set.key._asdict()))
    make_change(options, lambda client, **how: client.apply(documents, delete=superseded, **how))


def _describe(staged: Document) -> str:
    labels = staged.body["metadata"].get("labels") or {}
    addresses = " ".join(staged.body["spec"].get("expectedIPs") or ()) or "no address"
    pairs = " ".join(f"{key}={value}" for key, value in labels.items())
    return printable(f"{staged.key.name} at {addresses}: {pairs}")
