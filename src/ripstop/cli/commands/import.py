"""`ripstop import`"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ripstop.cli.changes import ChangeOptions, change_options
from ripstop.cli.importing import ImportOptions, finish_import
from ripstop.cli.inputs import refuse
from ripstop.manifests import ManifestError
from ripstop.manifests.importing import firewalld, iptables, ufw
from ripstop.manifests.importing.firewall import Firewall
from ripstop.policy.network import MAX_PORT

_root_option = click.option(
    "--root",
    type=click.Path(path_type=Path, exists=True, file_okay=False),
    default="/",
    help="A folder with a copy of another host's etc/ and usr/lib/firewalld/.",
)


@click.group("import")
def command() -> None:
    """Turn the rules of ufw, firewalld or iptables into one-line rules.

    It prints them as policy, or with --apply enforces them. If a line cannot be carried over, it
    lists that line, and stops. The old firewall is left as it is.

    \b
    Examples:
      ripstop import ufw --apply
      ripstop import firewalld > policy.yaml
      ripstop import iptables /etc/iptables/rules.v4 /etc/iptables/rules.v6
    """


def _importer(read: Callable[..., Firewall]) -> Callable[..., None]:
    @click.option("--apply", is_flag=True, help="Enforce the rules, in place of printing them.")
    @click.option("--host", metavar="NAME", default="", help="For this host, and not for all.")
    @click.option(
        "--skip-unsupported",
        is_flag=True,
        help="Go on although some lines cannot be carried over. They are still listed.",
    )
    @click.option(
        "--ssh-port",
        "ssh_ports",
        type=click.IntRange(1, MAX_PORT),
        metavar="PORT",
        multiple=True,
        help="The SSH server's port. May repeat.  [default: from sshd_config, or 22]",
    )
    @change_options
    @functools.wraps(read)
    def with_options(options: ChangeOptions, **given: Any) -> None:
        how = ImportOptions(**{name: given.pop(name) for name in ImportOptions._fields})
        try:
            finish_import(read(**given), given.get("root", Path("/")), how, options)
        except ManifestError as error:
            refuse(error.problems)

    return with_options


@command.command("ufw")
@_root_option
@_importer
def from_ufw(root: Path) -> Firewall:
    """Import ufw's rules and defaults, from /etc/ufw.

    \b
    Example:
      ripstop import ufw --apply
    """
    return ufw.read(root)


@command.command("firewalld")
@click.argument("zone", default="")
@_root_option
@_importer
def from_firewalld(zone: str, root: Path) -> Firewall:
    """Import firewalld's zones that are in use, or one zone by its name or XML file.

    \b
    Examples:
      ripstop import firewalld --apply
      ripstop import firewalld zones/public.xml > policy.yaml
    """
    return firewalld.read(root, zone)


@command.command("iptables")
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path, allow_dash=True))
@_importer
def from_iptables(files: tuple[Path, ...]) -> Firewall:
    """Import the output of iptables-save and ip6tables-save; - is standard input.

    \b
    Example:
      ripstop import iptables /etc/iptables/rules.v4 /etc/iptables/rules.v6
    """
    return iptables.read(files)
