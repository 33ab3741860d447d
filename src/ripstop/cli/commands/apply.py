"""`ripstop apply`"""

from collections.abc import Sequence

import click

from ripstop.analysis.warnings import find_typos
from ripstop.cli.changes import ChangeOptions, change_options, make_change
from ripstop.cli.connection import connect
from ripstop.cli.inputs import fetch, files_option, read_documents, read_options
from ripstop.cli.output import BadInput, print_notes
from ripstop.cli.reports.policy_notes import about_interfaces
from ripstop.daemons.pods_only import pods_only_warning
from ripstop.manifests import Document, ReadOptions
from ripstop.plumbing.text import printable
from ripstop.policy.cluster import Cluster
from ripstop.policy.policies import Policy


@click.command()
@files_option()
@click.option("--prune", is_flag=True, help="Also delete what was applied before and is not here.")
@read_options(may_skip=False)
@change_options
def command(paths: tuple[str, ...], prune: bool, how: ReadOptions, options: ChangeOptions) -> None:
    """Create or change objects: all of them in one revision, or none.

    \b
    Examples:
      ripstop apply -f policies/ --dry-run
      ripstop apply -f policies/ --prune --wait --confirm-within 60s
    """
    documents = read_documents(paths, how)
    if not documents:
        raise BadInput(f"nothing to apply in {', '.join(paths)}; `ripstop delete` removes objects")
    if warning := pods_only_warning(documents):
        with connect(options.controller) as client:
            if not client.status().HasField("kubernetes"):
                click.echo(printable(f"warning: {warning}"), err=True)
    for origin, _, message, cure in find_typos(each.object for each in documents):
        click.echo(printable(f"warning: {origin}: {message}; {cure}"), err=True)
    _note_unknown_interfaces(documents, options)
    texts = [document.to_json() for document in documents]
    make_change(options, lambda client, **how: client.apply(texts, prune=prune, **how))


def _note_unknown_interfaces(documents: Sequence[Document], options: ChangeOptions) -> None:
    policies = (each.object for each in documents if isinstance(each.object, Policy))
    naming = [p for p in policies if any(rule.names_interfaces for rule in p.ingress + p.egress)]
    if naming:
        present = fetch(options.controller)
        objects = {each.key: each.object for each in (*present.documents, *documents)}
        print_notes(about_interfaces(Cluster(objects.values(), facts=present.facts), naming))
