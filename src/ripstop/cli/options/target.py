"""The options by which a command finds the controller."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ripstop.cli.options.common import FILE
from ripstop.daemons.defaults import DEFAULT_ADDRESS, DEFAULT_PORT, is_local


@dataclass(frozen=True)
class ControllerTarget:
    """The command line's word on the controller. Nothing is read until it is needed."""

    controller: str | None = None
    credentials: Path | None = None
    context: str | None = None


def controller_options(command: Callable[..., Any]) -> Callable[..., Any]:
    @click.option(
        "--controller",
        "addresses",
        metavar="ADDRESS[,…]",
        envvar="RIPSTOP_CONTROLLER",
        help=f"Where the controller listens.  [default: the context's, or {DEFAULT_ADDRESS}]",
    )
    @click.option(
        "--credentials",
        type=FILE,
        envvar="RIPSTOP_CREDENTIALS",
        help="Your key and certificate, for HOST:PORT.",
    )
    @click.option(
        "--context",
        metavar="NAME",
        envvar="RIPSTOP_CONTEXT",
        help="A saved address and credentials; see `ripstop context`.",
    )
    @functools.wraps(command)
    def with_target(*args: Any, **given: Any) -> Any:
        source = click.get_current_context().get_parameter_source
        chosen = {name: given.pop(name) for name in ("addresses", "credentials", "context")}
        if source("context") is ParameterSource.COMMANDLINE:
            # What is left in the environment must not send the command to another cluster.
            chosen |= {name: None for name in chosen if source(name) is ParameterSource.ENVIRONMENT}
        return command(*args, controller=ControllerTarget(*chosen.values()), **given)

    return with_target


def address(text: str) -> str:
    """In its plain form. Raises ValueError."""
    from ripstop.rpc import Address  # noqa: PLC0415 - the offline commands load no RPC

    if text.strip().isdigit():
        raise ValueError(f"{text!r} is only a port; write HOST:PORT, such as 0.0.0.0:{text}")
    return str(Address.parse(text, DEFAULT_PORT))


def address_list(text: str) -> str:
    """Addresses with commas between, all of one kind. Raises ValueError."""
    addresses = [address(each) for each in text.split(",")]
    if len(set(map(is_local, addresses))) > 1:
        raise ValueError(f"{text!r} mixes unix:FILE and HOST:PORT; use one kind")
    return ",".join(addresses)
