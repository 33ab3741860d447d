"""`ripstop context`"""

from dataclasses import asdict
from pathlib import Path

import click

from ripstop.cli.connection import find_target
from ripstop.cli.contexts import Context, Contexts
from ripstop.cli.options.common import FILE
from ripstop.cli.output import as_bad_input, json_option, print_json, print_table
from ripstop.daemons.defaults import is_local
from ripstop.protocols.trust.files import CredentialsError


@click.group()
def command() -> None:
    """Keep a cluster's address and your credentials under a name.

    \b
    Examples:
      ripstop context add prod ~/alice.pem
      ripstop status --context prod
    """


@command.command()
@click.argument("name")
@click.argument("credentials", type=FILE, required=False)
@click.option("--controller", metavar="ADDRESS[,…]", help="If not those in the credentials.")
def add(name: str, credentials: Path | None, controller: str | None) -> None:
    """Save a context, or replace it. The first one becomes the current one.

    The credentials stay where they are, and are renewed there.

    \b
    Example:
      ripstop context add local --controller unix:/run/ripstop/controller.sock
    """
    if not name or not (credentials or controller):
        raise click.UsageError("give a NAME, and CREDENTIALS or --controller")
    target = find_target(controller, credentials)
    addresses = [
        f"unix:{Path(each.removeprefix('unix:')).absolute()}" if is_local(each) else each
        for each in target.addresses
    ]
    contexts = Contexts.load()
    path = str(target.credentials.absolute()) if target.credentials else ""
    if not contexts.named:
        contexts.current = name
    contexts.named[name] = Context(",".join(addresses), path)
    _save(contexts)


@command.command()
@click.argument("name")
def use(name: str) -> None:
    """Make it the one that commands use unless they are told otherwise.

    \b
    Example:
      ripstop context use prod
    """
    contexts = Contexts.load()
    contexts.find(name)
    contexts.current = name
    _save(contexts)


@command.command()
@click.argument("name")
def remove(name: str) -> None:
    """Forget a context. Its credentials are left alone.

    \b
    Example:
      ripstop context remove prod
    """
    contexts = Contexts.load()
    contexts.find(name)
    del contexts.named[name]
    if contexts.current == name:
        contexts.current = ""
    _save(contexts)


@command.command("list")
@json_option
def list_all(as_json: bool) -> None:
    """Show the contexts; * marks the current one.

    \b
    Example:
      ripstop context list
    """
    contexts = Contexts.load()
    if as_json:
        named = {name: asdict(each) for name, each in contexts.named.items()}
        print_json({"current": contexts.current or None, "contexts": named})
        return
    rows = [
        ("*" if name == contexts.current else "", name, each.controller, each.credentials)
        for name, each in contexts.named.items()
    ]
    print_table(("", "NAME", "CONTROLLER", "CREDENTIALS"), rows)


def _save(contexts: Contexts) -> None:
    with as_bad_input(CredentialsError):
        contexts.save()
    click.echo(f"commands go to {contexts.current or 'the local controller'}")
