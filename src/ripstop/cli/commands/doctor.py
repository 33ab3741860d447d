"""`ripstop doctor`"""

from dataclasses import asdict
from typing import Any

import click

from ripstop.cli.options.common import pick
from ripstop.cli.options.host import backend_option, interface_prefix_option, mark_mask_option
from ripstop.cli.output import json_option, print_json
from ripstop.host.settings import DataplaneSettings
from ripstop.integrations.podman.diagnosis import check_containers
from ripstop.kernel.diagnosis import Level, diagnose
from ripstop.plumbing.text import printable


@click.command()
@backend_option
@interface_prefix_option
@mark_mask_option
@json_option
def command(as_json: bool, **given: Any) -> None:
    """Name what would keep the agent from working on this host, and the cure.

    It also lists podman's containers that no workload policy covers.
    It changes nothing. The exit status is 1 if there is a problem.

    \b
    Example:
      sudo ripstop doctor
    """
    settings = pick(DataplaneSettings, given)
    findings = diagnose(settings.backend, settings) + check_containers()
    if as_json:
        print_json([asdict(finding) for finding in findings])
    else:
        for finding in findings:
            click.echo(printable(f"{finding.level:<8} {finding.check}: {finding.text}"))
            if finding.cure:
                click.echo(printable(f"{'':<8} cure: {finding.cure}"))
    if any(finding.level is Level.PROBLEM for finding in findings):
        raise SystemExit(1)
