"""`ripstop web`"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from ripstop.cli.connection import as_messages, resolve
from ripstop.cli.flow_sources import start_of
from ripstop.cli.inputs import (
    complete_path,
    files_option,
    populated_cluster,
    read_manifests,
    read_options,
    without_orphans,
)
from ripstop.cli.options.common import each_of, since_option
from ripstop.cli.options.daemon import LOG_OPTIONS, http_address
from ripstop.cli.options.target import ControllerTarget, controller_options
from ripstop.cli.options.web import access_options, read_web_options
from ripstop.cli.output import BadInput, as_bad_input
from ripstop.cli.reports.page import graph_of, wording_for
from ripstop.daemons.errors import DaemonError
from ripstop.daemons.web import attach_to_controller, run_web
from ripstop.flows.archive import Archive
from ripstop.flows.reader import FlowReader
from ripstop.flows.reader import Source as FlowSource
from ripstop.manifests import Manifests, ReadOptions
from ripstop.protocols.admin import AdminClient
from ripstop.protocols.flows import FlowsClient
from ripstop.web.cache import PageCache
from ripstop.web.graph import Graph
from ripstop.web.sources import Files, LiveCluster, Source

_LIVE_WINDOW_SECONDS = 3600


@click.command()
@files_option(required=False)
@click.option(
    "--diff",
    "change",
    nargs=2,
    metavar="OLD NEW",
    shell_complete=complete_path,
    help="Show what opens and closes between two sets of files. Those of -f belong to both.",
)
@click.option(
    "--flows",
    "flow_log",
    type=click.Path(exists=True, path_type=Path),
    help="A flow log to draw: a folder of .avro files, or one file.",
)
@since_option("1h; with --flows, all")
@click.option(
    "--listen",
    "web",
    metavar="[IP:]PORT",
    type=http_address,
    default="7680",
    show_default=True,
    help="Beyond loopback it needs a password and a certificate. Port 0 takes a free one.",
)
@each_of([*access_options(), *LOG_OPTIONS])
@click.option("--attached", is_flag=True, hidden=True)
@read_options()
@controller_options
@as_bad_input(DaemonError)
def command(
    paths: tuple[str, ...],
    change: tuple[str, str] | None,
    flow_log: Path | None,
    since: float | None,
    attached: bool,
    how: ReadOptions,
    controller: ControllerTarget,
    **given: Any,
) -> None:
    """Serve a read-only page: who may and who does talk to whom, the denies and the hosts.

    With -f it follows the files. Without, it follows the live cluster.

    \b
    Examples:
      ripstop web -f examples/shop
      ripstop web -f manifests/ --flows flows/
      ripstop web --diff main/manifests branch/manifests
      ripstop web --context prod --listen 8080
    """
    if change and (flow_log or since):
        raise click.UsageError("--diff draws no flows; `ripstop diff --flows` judges them")
    if change and [*change, *paths, *paths].count("-") > 1:
        raise click.UsageError("standard input can be read once, so only OLD or NEW may be -")
    if attached:
        attach_to_controller()
    options = read_web_options(given)
    guard = options.guard()
    sides = [(each, *paths) for each in change] if change else [paths]
    wording = wording_for(sides, how if any(sides) else asdict(controller))

    def draw(read: Sequence[Manifests]) -> Graph:
        return graph_of(without_orphans(read, sides, how) if change else read)

    with ExitStack() as stack:
        if any(sides):
            sources, flows = [_files(side, how) for side in sides], None
        else:
            source, flows = _live_cluster(stack, controller)
            sources = [source]
        flows = Archive(flow_log) if flow_log else flows
        window = since or (None if flow_log else _LIVE_WINDOW_SECONDS)
        reader = FlowReader(flows, start_of(window)) if flows else None
        cache = stack.enter_context(PageCache(sources, draw, reader, window))
        run_web(cache, wording, options, guard)


def _files(paths: Sequence[str], how: ReadOptions) -> Source:
    source = Files(paths, lambda: read_manifests(paths, how), how)
    populated_cluster(source.manifests(), paths)
    return source


def _live_cluster(stack: ExitStack, controller: ControllerTarget) -> tuple[Source, FlowSource]:
    try:
        target = resolve(controller)
        client = stack.enter_context(AdminClient(target))
        with as_messages(target.addresses):
            client.status()
    except BadInput as error:
        raise BadInput(f"{error.message}\nTo show files instead, give -f PATH.") from None
    return LiveCluster(client), stack.enter_context(FlowsClient(target))
