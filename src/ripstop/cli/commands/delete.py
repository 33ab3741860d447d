"""`ripstop delete`"""

import click

from ripstop.cli.changes import ChangeOptions, change_options, make_change
from ripstop.cli.connection import connect
from ripstop.cli.inputs import files_option, read_documents
from ripstop.cli.lookup import find_objects, namespace_option
from ripstop.cli.output import BadInput
from ripstop.messages.admin_pb2 import Key


@click.command()
@click.argument("kind", default="")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@files_option(required=False)
@namespace_option
@change_options
def command(
    kind: str,
    names: tuple[str, ...],
    paths: tuple[str, ...],
    namespace: str,
    options: ChangeOptions,
) -> None:
    """Delete objects by name, or those in files: all of them in one revision, or none.

    \b
    Examples:
      ripstop delete networkpolicy allow-web -n shop
      ripstop delete -f old-policies/
    """
    if bool(paths) == bool(kind) or (kind and not all(names or [""])) or kind.lower() == "all":
        raise click.UsageError("give either a KIND and at least one NAME, or -f PATH")
    keys = [Key(**document.key._asdict()) for document in read_documents(paths)] if paths else []
    with connect(options.controller) as client:
        for name in names:
            found = find_objects(client, kind, namespace, name)
            if len(found) > 1:
                kinds = " and ".join(stored.key.kind for stored in found)
                raise BadInput(
                    f"{name!r} is the name of a {kinds}; delete one with -f and its file"
                )
            keys.append(found[0].key)
    make_change(options, lambda client, **how: client.apply([], delete=keys, **how))
