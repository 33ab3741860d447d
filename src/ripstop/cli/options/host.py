"""The agent's options that `doctor`, `cleanup` or `join` take too."""

from typing import Any

import click

from ripstop.host.settings import BACKENDS, DataplaneSettings
from ripstop.protocols.trust.identity import NAME

DEFAULTS = DataplaneSettings()


def host_name(text: str) -> str:
    if not NAME.fullmatch(text):
        raise ValueError(f"{text!r} is not a name; use at most 253 letters, digits and '-_.'")
    return text


def check_setting(_: click.Context, option: click.Parameter, value: Any) -> Any:
    """Here, and not later, so that the error can say where the value was written."""
    alone: dict[str, Any] = {str(option.name): value}
    try:
        DataplaneSettings(**alone)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return value


name_option = click.option(
    "--name",
    type=host_name,
    show_default="the host's name",
    help="This host's name in the cluster.",
)
backend_option = click.option(
    "--backend", type=click.Choice(BACKENDS), default="auto", help="What filters the packets."
)
interface_prefix_option = click.option(
    "--interface-prefix",
    "interface_prefixes",
    metavar="TEXT",
    multiple=True,
    default=DEFAULTS.interface_prefixes,
    callback=check_setting,
    help="How workload interfaces' names start; may be repeated.",
)
mark_mask_option = click.option(
    "--mark-mask",
    metavar="HEX",
    type=lambda text: int(text, 16),
    default=hex(DEFAULTS.mark_mask),
    callback=check_setting,
    help="The bits of the packet mark that Ripstop may use.",
)
