from dataclasses import asdict

import click

from ripstop.cli.output import BadInput, json_option, print_json, printable
from ripstop.host.settings import BACKENDS, DataplaneSettings


@click.command()
@click.option("--backend", type=click.Choice(BACKENDS), default="auto", help="As for the agent.")
@click.option(
    "--interface-prefix",
    "prefixes",
    multiple=True,
    default=DataplaneSettings.interface_prefixes,
    metavar="PREFIX",
    help="As for the agent.",
)
@click.option("--mark-mask", default="0xffff0000", metavar="BITS", help="As for the agent.")
@json_option
def command(backend: str, prefixes: tuple[str, ...], mark_mask: str, as_json: bool) -> None:
    """Name what would keep the agent from working on this host, and the cure.

    It also lists podman's containers that no workload policy covers.
    It changes nothing. The exit status is 1 if there is a problem.

    \b
    Example:
      sudo ripstop doctor
    """
    from ripstop.integrations.podman.diagnosis import check_containers
    from ripstop.kernel.diagnosis import Level, diagnose

    try:
        settings = DataplaneSettings(backend, prefixes, mark_mask=int(mark_mask, 0))
    except ValueError as error:
        raise BadInput(str(error)) from error
    findings = diagnose(backend, settings) + check_containers()
    if as_json:
        print_json([asdict(finding) for finding in findings])
    else:
        for finding in findings:
            click.echo(printable(f"{finding.level:<8} {finding.check}: {finding.text}"))
            if finding.cure:
                click.echo(printable(f"{'':<8} cure: {finding.cure}"))
    if any(finding.level is Level.PROBLEM for finding in findings):
        raise SystemExit(1)
