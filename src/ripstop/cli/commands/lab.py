"""`ripstop lab`: a throw-away cluster to run commands in."""

import os
import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING

import click

from ripstop.cli.inputs import files_option, read_documents
from ripstop.cli.options.lab import backend_option, hosts_option, lab_errors
from ripstop.cli.output import BadInput, print_table
from ripstop.plumbing.text import printable

if TYPE_CHECKING:
    from ripstop.lab.plan import Plan


@click.command("lab", context_settings={"allow_interspersed_args": False})
@files_option(required=False)
@hosts_option
@backend_option
@click.option(
    "--in",
    "end",
    metavar="END",
    default="outside",
    help="Where to run: namespace/name, host:NAME or outside (the default).",
)
@click.argument("program", metavar="[COMMAND]...", nargs=-1)
def command(
    paths: tuple[str, ...], hosts: int, backend: str, end: str, program: tuple[str, ...]
) -> None:
    """Run commands in a throw-away cluster of your manifests.

    Opens a shell, or runs COMMAND and exits with its status. The lab has no link to this
    machine's network, and nothing of it is left afterwards. Inside a lab, leave out -f.

    \b
    Example:
      ripstop lab -f examples/shop
      ripstop lab --in shop/api python3 -m http.server 8080 &
      ripstop lab --in shop/web curl http://api:8080/
    """
    to_run = program or (os.environ.get("SHELL") or "sh",)
    with lab_errors():
        from ripstop.lab.cluster import Lab
        from ripstop.lab.one_shot import in_lab
        from ripstop.lab.plan import plan_lab
        from ripstop.lab.shell import exec_in, is_inside_lab, run_first_command
        from ripstop.lab.terminal import has_terminal, lending_terminal

        if not paths:
            if not is_inside_lab():
                raise BadInput("this is not inside a lab; start one with: ripstop lab -f PATH")
            sys.exit(exec_in(end, to_run))
        plan = plan_lab(read_documents(paths), hosts)
        for reason in plan.left_out.values():
            click.echo(f"warning: {printable(reason)}", err=True)
        interactive = not program and has_terminal()

        def use(lab: Lab) -> int:
            if interactive:
                _welcome(plan)
            return run_first_command(lab, end, to_run, interactive=interactive)

        with lending_terminal() if interactive else nullcontext():
            status = in_lab(plan, backend, use, "--flow-log=all")
    if interactive:
        click.echo("The lab is gone.")
    sys.exit(status)


def _welcome(plan: "Plan") -> None:
    rows = [(f"host:{host.name}", "", host.uplinks[0].addresses) for host in plan.hosts]
    rows += [(one.name, one.host, one.addresses) for one in plan.workloads]
    print_table(
        ("END", "HOST", "ADDRESSES"),
        ((name, host, " ".join(map(str, addresses))) for name, host, addresses in rows),
    )
    click.echo(
        "\nThis shell is inside the lab, and its workloads run nothing yet.\n"
        "  ripstop lab --in END COMMAND   runs a command in a workload or on a host\n"
        "  ripstop apply --wait -f PATH   changes the lab's policy\n"
        "  ripstop flows                  shows what was allowed and denied\n"
        "  exit                           ends the lab"
    )
