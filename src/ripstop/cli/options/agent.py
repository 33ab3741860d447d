"""The agent's options, which `ripstop up` takes too."""

import socket
from collections.abc import Mapping, Sequence
from typing import Any

import click

from ripstop.agent.local.call import DEFAULT_SOCKET
from ripstop.cli.options.common import FILE, pick
from ripstop.cli.options.daemon import read_retention
from ripstop.cli.options.host import (
    DEFAULTS,
    backend_option,
    check_setting,
    host_name,
    interface_prefix_option,
    mark_mask_option,
    name_option,
)
from ripstop.cli.output import as_bad_input
from ripstop.daemons.agent import AgentOptions
from ripstop.host.failsafes import Failsafe
from ripstop.host.settings import FAILSAFE_PRESETS, FLOW_LOGS, DataplaneSettings


def _addresses(context: click.Context, option: click.Parameter, given: Sequence[str]) -> Any:
    return check_setting(context, option, tuple(ip for each in given for ip in each.split(",")))


# Each fills the field of its name in AgentOptions or in its dataplane settings.
AGENT_OPTIONS = (
    name_option,
    click.option(
        "--address",
        "addresses",
        metavar="IP[,IP]",
        callback=_addresses,
        multiple=True,
        show_default="found by the routes",
        help="Where the other hosts reach this one; once for each IP family.",
    ),
    click.option(
        "--socket",
        "--agent-socket",
        "agent_socket",
        type=FILE,
        show_default=f"{DEFAULT_SOCKET}; with another --data, agent.sock in there",
        help="Where `ripstop run` and the container plugins reach the agent.",
    ),
    backend_option,
    interface_prefix_option,
    click.option(
        "--workload-to-host",
        type=click.Choice(["drop", "accept", "return"]),
        default=DEFAULTS.workload_to_host,
        help="What becomes of a workload's packet to this host, once its egress policy allows it.",
    ),
    click.option(
        "--failsafe-preset",
        type=click.Choice(FAILSAFE_PRESETS),
        default=DEFAULTS.failsafe_preset,
        help="The ports that no host policy can close.",
    ),
    click.option(
        "--failsafe-inbound",
        metavar="PROTOCOL[:CIDR]:PORT",
        type=Failsafe.parse,
        multiple=True,
        help="One more such port; may be repeated.",
    ),
    click.option(
        "--failsafe-outbound",
        metavar="PROTOCOL[:CIDR]:PORT",
        type=Failsafe.parse,
        multiple=True,
        help="The same, going out.",
    ),
    click.option(
        "--ssh-port",
        "ssh_ports",
        metavar="PORT",
        type=click.IntRange(1, 65535),
        multiple=True,
        show_default="those of the running server",
        help="Where this host takes SSH logins; may be repeated.",
    ),
    mark_mask_option,
    click.option(
        "--cut-established/--no-cut-established",
        default=True,
        help="Cut open connections that a new policy denies.",
    ),
    click.option(
        "--dns-upstream",
        "dns_upstreams",
        metavar="IP",
        multiple=True,
        callback=check_setting,
        show_default="those in /etc/resolv.conf",
        help="A DNS server for the workloads' resolver to ask; may be repeated.",
    ),
    click.option(
        "--cluster-dns",
        metavar="IP",
        multiple=True,
        callback=check_setting,
        help="The DNS server that pods ask, whose answers domain rules believe; may be repeated.",
    ),
    click.option(
        "--dns-grace",
        metavar="SECONDS",
        type=float,
        default=DEFAULTS.dns_grace,
        callback=check_setting,
        help="How long a domain's address stays open beyond its TTL.",
    ),
    click.option(
        "--dns-strict", is_flag=True, help="Resolve only workloads and the domains of their rules."
    ),
    click.option(
        "--optimiser/--no-optimiser", "optimise", default=True, help="Share chains and use lookups."
    ),
    click.option(
        "--flow-log",
        type=click.Choice(FLOW_LOGS),
        default="denied",
        help="Which flows to record, for `ripstop flows` and `ripstop learn`.",
    ),
    click.option(
        "--flow-log-rate",
        metavar="N",
        type=click.IntRange(1, 10_000),
        default=DataplaneSettings.flow_log_rate,
        help="The most allowed, and denied, packets a second that the kernel logs.",
    ),
    click.option("--audit", is_flag=True, help="Log what policy would deny, and let it through."),
)


def read_agent_options(given: Mapping[str, Any]) -> AgentOptions:
    with as_bad_input(ValueError):
        name = given["name"] or host_name(socket.gethostname())
        parts = {"dataplane": pick(DataplaneSettings, given), "retention": read_retention(given)}
        return pick(AgentOptions, {**given, "name": name, **parts})
