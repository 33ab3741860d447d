"""A fresh install, on which the first change starts `ripstop up`."""

import os
import socket

import click

from ripstop.cli import units
from ripstop.cli.changes import ChangeOptions
from ripstop.cli.contexts import Contexts
from ripstop.cli.options.target import ControllerTarget
from ripstop.cli.output import as_bad_input
from ripstop.cli.progress import progress
from ripstop.daemons.defaults import DEFAULT_DATA, DEFAULT_POLICIES, NODE_CREDENTIALS
from ripstop.manifests import Manifests
from ripstop.manifests.hosts import wildcard_host_endpoint


def is_fresh(controller: ControllerTarget) -> bool:
    """Whether `up` would start with no policy, so that to start it closes nothing."""
    has_policy = any(DEFAULT_DATA.glob("*.db")) or any(DEFAULT_POLICIES.glob("[!.]*"))
    return not has_policy and is_stopped(controller)


def is_stopped(controller: ControllerTarget) -> bool:
    """Whether the command is for this host, which is in no cluster and runs no service."""
    if controller != ControllerTarget() or not units.SYSTEMD_RUNS.is_dir() or os.geteuid():
        return False
    if (DEFAULT_DATA / NODE_CREDENTIALS).exists() or Contexts.load().current:
        return False
    is_used = any(
        units.ask("is-active", each) for each in (units.UP, units.AGENT, units.CONTROLLER)
    )
    return not (is_used or units.ask("is-enabled", units.CONTROLLER)) and units.ask("cat", units.UP)


def start_if_fresh(options: ChangeOptions) -> None:
    if not options.dry_run and is_fresh(options.controller):
        with progress(f"starting {units.UP}"):
            units.tell("enable", units.UP, "no rule was added")
            units.tell("start", units.UP, "no rule was added")
        click.echo(f"started {units.UP}, now and at each boot", err=options.as_json)


def fresh_host() -> Manifests:
    """What `up` would know of this host, were it started now."""
    # These load only on Linux.
    from ripstop.agent.facts import present_facts  # noqa: PLC0415
    from ripstop.controller.facts import read_facts  # noqa: PLC0415
    from ripstop.host.settings import DataplaneSettings  # noqa: PLC0415

    name = socket.gethostname()
    with as_bad_input(OSError, ValueError):
        facts = read_facts(present_facts(DataplaneSettings()))
        addresses = (str(each) for each in facts.interfaces if not each.is_link_local)
        endpoint = wildcard_host_endpoint(name, {}, addresses, "(ripstop up)")
    return Manifests([endpoint], facts={name: facts})
