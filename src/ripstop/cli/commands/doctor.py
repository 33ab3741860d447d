"""`ripstop doctor`"""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from ripstop.cli.commands import agent, up
from ripstop.cli.options.common import FILE, pick
from ripstop.cli.options.daemon import data_option
from ripstop.cli.options.host import backend_option, interface_prefix_option, mark_mask_option
from ripstop.cli.output import BadInput, json_option, print_json
from ripstop.cli.settings import CONFIG, ConfigurableCommand
from ripstop.daemons.agent import usual_socket
from ripstop.daemons.diagnosis import check_protection
from ripstop.daemons.restore import find_state
from ripstop.host.settings import DataplaneSettings
from ripstop.integrations.cni.diagnosis import check_plugin
from ripstop.integrations.docker.diagnosis import check_docker
from ripstop.integrations.podman.diagnosis import check_containers
from ripstop.kernel.diagnosis import Finding, Level, diagnose
from ripstop.kernel.diagnosis.system import check_privileges
from ripstop.kernel.other_firewalls.cures import cure
from ripstop.plumbing.text import printable


@click.command(
    cls=ConfigurableCommand,
    table="agent",
    borrowed=("data", "agent-socket", "backend", "interface-prefix", "mark-mask"),
    or_up=True,
)
@data_option
@click.option("--socket", "--agent-socket", "agent_socket", type=FILE, help="The agent's socket.")
@backend_option
@interface_prefix_option
@mark_mask_option
@click.option(
    "--fix", is_flag=True, help="First have ufw, firewalld and Docker let Ripstop's traffic pass."
)
@json_option
def command(data: Path, agent_socket: Path | None, fix: bool, as_json: bool, **given: Any) -> None:
    """Name what would keep the agent from working on this host, and the cure.

    It says whether the host is protected, checks the settings file, and lists the containers of
    podman and Docker that no workload policy covers.
    Without --fix it changes nothing. The exit status is 1 if there is a problem.

    \b
    Example:
      sudo ripstop doctor --fix
    """
    settings = pick(DataplaneSettings, given)
    folder = None if check_privileges().level is Level.PROBLEM else find_state(data)
    if folder and (saved := folder.read_settings()):
        # Only the agent has been told where its controllers are.
        used = saved.dataplane
        settings = replace(
            settings, controllers=used.controllers, failsafe_outbound=used.failsafe_outbound
        )
    findings = _fix(settings) if fix and folder else []
    findings += diagnose(settings.backend, settings) + check_containers() + check_docker()
    findings += check_plugin() + _check_settings()
    if folder:
        findings += check_protection(folder, agent_socket or usual_socket(folder.data))
    if as_json:
        print_json([asdict(finding) for finding in findings])
    else:
        for finding in findings:
            click.echo(printable(f"{finding.level:<8} {finding.check}: {finding.text}"))
            if finding.cure:
                click.echo(printable(f"{'':<8} cure: {finding.cure}"))
    if any(finding.level is Level.PROBLEM for finding in findings):
        raise SystemExit(1)


def _fix(settings: DataplaneSettings) -> list[Finding]:
    try:
        steps = list(cure(settings))
    except OSError as error:
        return [Finding("fix", Level.PROBLEM, f"cannot list the host's rules: {error}")]
    return [Finding("fix", Level.PROBLEM if failed else Level.OK, text) for text, failed in steps]


def _check_settings() -> list[Finding]:
    path = click.get_current_context().meta[CONFIG]
    findings: list[Finding] = []
    for daemon in (agent, up) if os.path.lexists(path) else ():
        try:
            daemon.command.check_file(path)
        except BadInput as error:
            cure = "correct it, or the service will not start again"
            lines = error.message.splitlines()
            findings += (Finding("settings", Level.PROBLEM, line, cure) for line in lines)
    return findings
