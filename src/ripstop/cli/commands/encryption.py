"""`ripstop encryption`"""

import time
from collections.abc import Callable
from typing import Any

import click

from ripstop.cli.connection import connect
from ripstop.cli.options.common import duration
from ripstop.cli.options.target import ControllerTarget, controller_options
from ripstop.cli.output import json_option, print_json
from ripstop.cli.reports import encryption as report
from ripstop.messages.admin_pb2 import StatusResponse

_LOOK_SECONDS = 0.3


@click.group()
def command() -> None:
    """Encrypt the traffic between hosts and their workloads, with WireGuard.

    \b
    Examples:
      ripstop encryption on
      ripstop encryption status
    """


def _change_options(function: Callable[..., None]) -> Callable[..., None]:
    force = click.option(
        "--force",
        is_flag=True,
        help="Go on even if that cuts off silent hosts, broken tunnels or open connections.",
    )
    timeout = click.option(
        "--timeout",
        type=duration,
        default="2m",
        show_default=True,
        metavar="DURATION",
        help="How long to wait for the hosts. The change goes on afterwards.",
    )
    return force(timeout(controller_options(json_option(function))))


@command.command()
@click.option(
    "--rotate-every",
    type=duration,
    metavar="DURATION",
    help="How long a host keeps its key.  [default: as it was, and at first 30d]",
)
@click.option(
    "--allow-plain-etcd",
    is_flag=True,
    help="Accept that the controllers' etcd has no TLS, though it stays outside the tunnel.",
)
@_change_options
def on(rotate_every: float | None, **options: Any) -> None:
    """Turn encryption on. The exit status is 1 if some host holds that up.

    \b
    Example:
      ripstop encryption on --rotate-every 7d
    """
    _change("on", rotate_every=rotate_every or 0, **options)


@command.command()
@_change_options
def off(**options: Any) -> None:
    """Turn encryption off. The exit status is 1 if some host holds that up.

    \b
    Example:
      ripstop encryption off
    """
    _change("off", **options)


@command.command()
@_change_options
def rotate(**options: Any) -> None:
    """Have every host make a new key now. The exit status is 1 if some host holds that up.

    \b
    Example:
      ripstop encryption rotate
    """
    _change("rotate", **options)


@command.command()
@controller_options
@json_option
def status(controller: ControllerTarget, as_json: bool) -> None:
    """Show the setting, and the hosts that do not keep to it. With any, the exit status is 1.

    \b
    Example:
      ripstop encryption status --json
    """
    with connect(controller) as client:
        found = client.status()
    _show(found, as_json, is_good=report.is_settled(found))


def _change(
    action: str,
    force: bool,
    timeout: float,
    controller: ControllerTarget,
    as_json: bool,
    **settings: Any,
) -> None:
    deadline = time.monotonic() + timeout
    with connect(controller) as client:
        client.encrypt(action, force=force, **settings)
        while True:
            found = client.status()
            waiting = [each for each in found.encryption.waiting if not (force and each.is_forced)]
            is_done = not found.encryption.phase and not waiting
            is_stuck = any(each.is_stuck and not each.is_forced for each in waiting)
            if is_done or is_stuck or time.monotonic() >= deadline:
                break
            time.sleep(_LOOK_SECONDS)
    _show(found, as_json, is_good=is_done)


def _show(status: StatusResponse, as_json: bool, *, is_good: bool) -> None:
    if as_json:
        print_json(report.as_json(status))
    else:
        click.echo("\n".join([*report.summary(status), *report.details(status)]))
    if not is_good:
        raise SystemExit(1)
