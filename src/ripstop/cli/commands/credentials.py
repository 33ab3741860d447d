"""`ripstop credentials`"""

import os
import time
from pathlib import Path

import click

from ripstop.cli.connection import connect_for_credentials
from ripstop.cli.options.common import FILE, duration
from ripstop.cli.options.target import ControllerTarget, controller_options
from ripstop.cli.output import BadInput, json_option, print_json, print_notes, print_table
from ripstop.messages.trust_pb2 import (
    CredentialRecord,
    IssueRequest,
    ListRequest,
    ReplaceAuthorityRequest,
    RevokeRequest,
)
from ripstop.plumbing.clock import timestamp
from ripstop.protocols.admin import write_options
from ripstop.protocols.trust.files import new_key, require_writable, write_credentials
from ripstop.protocols.trust.identity import Role

_ROLES = [role.value for role in Role]


@click.group()
def command() -> None:
    """Issue, list and revoke the certificates of people and hosts, and join tokens.

    \b
    Examples:
      ripstop credentials issue alice --role admin -o alice.pem
      ripstop credentials revoke node web-1
    """


@command.command()
@click.argument("name")
@click.option("--role", type=click.Choice(_ROLES), required=True)
@click.option(
    "-o",
    "--output",
    type=FILE,
    required=True,
    help="The new file, which gets mode 0600.",
)
@click.option(
    "--valid-for",
    type=duration,
    metavar="DURATION",
    help="End for good after this long.  [default: they last while they are used]",
)
@controller_options
@json_option
def issue(
    name: str,
    role: str,
    output: Path,
    valid_for: float | None,
    controller: ControllerTarget,
    as_json: bool,
) -> None:
    """Write one file with a new key, its certificate, the CA and the controllers' addresses.

    \b
    Example:
      ripstop credentials issue dashboard --role reader -o dashboard.pem
    """
    if os.path.lexists(output):
        raise BadInput(f"{output} exists; remove it, or choose another with -o")
    key = new_key()
    request = IssueRequest(
        options=write_options(),
        role=role,
        name=name,
        public_key=key.public_der,
        valid_ms=max(1, round(valid_for * 1000)) if valid_for else 0,
    )
    with connect_for_credentials(controller) as client:
        require_writable(output)
        issued = client.issue(request)
        write_credentials(output, key.private_pem, issued, issued.controllers)
    if as_json:
        expires = timestamp(issued.expires_ms)
        print_json({"role": role, "name": name, "file": str(output), "expires": expires})
    else:
        click.echo(
            f"wrote {output} for {role} {name}; its holder runs: ripstop context add NAME FILE"
        )


@command.command("list")
@controller_options
@json_option
def list_all(controller: ControllerTarget, as_json: bool) -> None:
    """Show who holds a certificate, and the join tokens that can still be used.

    \b
    Example:
      ripstop credentials list
    """
    with connect_for_credentials(controller) as client:
        found = client.list(ListRequest())
    rows = [
        (r.role, r.name, _state(r), timestamp(r.expires_ms) if r.expires_ms else "", r.issued_by)
        for r in found.credentials
    ]
    rows += [
        ("token", t.id, f"for {t.name or 'any host'}", timestamp(t.expires_ms), t.issued_by)
        for t in found.tokens
    ]
    fields = ("role", "name", "state", "expires", "issued_by")
    if as_json:
        print_json([dict(zip(fields, row, strict=True)) for row in rows])
    else:
        print_table([field.upper().replace("_", " ") for field in fields], rows)


def _state(record: CredentialRecord) -> str:
    if record.revoked_ms:
        return "revoked"
    return "valid" if time.time() * 1000 < record.expires_ms else "expired"


@command.command()
@click.argument("role", type=click.Choice([*_ROLES, "token"]))
@click.argument("name")
@click.option(
    "--force",
    is_flag=True,
    help="Revoke a host even if that ends every SSH login to another, or its addresses are stale.",
)
@controller_options
@json_option
def revoke(role: str, name: str, force: bool, controller: ControllerTarget, as_json: bool) -> None:
    """End a certificate with all its renewals, also on open connections; or a token, by its id.

    \b
    Example:
      ripstop credentials revoke admin alice
    """
    with connect_for_credentials(controller) as client:
        client.revoke(RevokeRequest(options=write_options(), role=role, name=name, force=force))
        tokens = client.list(ListRequest()).tokens if role == Role.NODE else ()
    print_notes(
        f"whoever has the join token {each.id} can still join under another name; to end it, run "
        f"`ripstop credentials revoke token {each.id}`"
        for each in tokens
        if not each.name
    )
    if as_json:
        print_json({"role": role, "name": name, "state": "revoked"})
    else:
        click.echo(f"revoked {role} {name}")


@command.command("replace-ca")
@click.option("--finish", is_flag=True, help="Stop trusting the old CA.")
@click.option("--force", is_flag=True, help="Finish, and shut out those who have not changed over.")
@controller_options
@json_option
def replace_ca(finish: bool, force: bool, controller: ControllerTarget, as_json: bool) -> None:
    """Begin to replace the cluster's CA, or show who has yet to change over; then finish.

    Running hosts change over within a minute, and a person at their next command.

    \b
    Examples:
      ripstop credentials replace-ca
      ripstop credentials replace-ca --finish
    """
    if force and not finish:
        raise BadInput("--force needs --finish")
    request = ReplaceAuthorityRequest(options=write_options(), finish=finish, force=force)
    with connect_for_credentials(controller) as client:
        response = client.replace_authority(request)
    waiting = list(response.waiting)
    if as_json:
        print_json({"finished": finish, "without_new_certificate": waiting})
        return
    if response.has_begun:
        click.echo("made a new CA")
    click.echo("the old CA is no longer trusted" if finish else "both CAs are trusted")
    for holder in waiting:
        click.echo(f"  {holder} {'is shut out' if finish else 'has yet to change over'}")
    if not finish:
        click.echo(f"{'then' if waiting else 'now'} run: ripstop credentials replace-ca --finish")
