"""`ripstop web`"""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ripstop.cli.changes import duration
from ripstop.cli.connection import ControllerTarget, as_messages, controller_options
from ripstop.cli.inputs import (
    files_option,
    populated_cluster,
    read_manifests,
    skip_unsupported_option,
)
from ripstop.cli.output import BadInput
from ripstop.daemons.monitor.options import LOG_OPTIONS, http_address
from ripstop.daemons.options import each_of
from ripstop.daemons.web import WebOptions, access_options

if TYPE_CHECKING:
    from ripstop.flows.reader import Source as FlowSource
    from ripstop.manifests import Manifests
    from ripstop.policy.cluster import Cluster
    from ripstop.web.cache import PageCache
    from ripstop.web.guard import Guard
    from ripstop.web.sources import Source

_LIVE_WINDOW_SECONDS = 3600
_NICENESS = 10


@click.command()
@files_option(required=False)
@click.option(
    "--flows",
    "flow_log",
    type=click.Path(exists=True, path_type=Path),
    help="A flow log to draw: a folder of .avro files, or one file.",
)
@click.option(
    "--since",
    type=duration,
    metavar="DURATION",
    show_default="1h; with --flows, all",
    help="How far back flows are shown.",
)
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
@skip_unsupported_option
@controller_options
def command(
    paths: tuple[str, ...],
    flow_log: Path | None,
    since: float | None,
    attached: bool,
    skip_unsupported: bool,
    controller: ControllerTarget,
    **given: Any,
) -> None:
    """Serve a read-only page: who may and who does talk to whom, the denies and the hosts.

    With -f it follows the files. Without, it follows the live cluster.

    \b
    Examples:
      ripstop web -f examples/shop
      ripstop web -f manifests/ --flows flows/
      ripstop web --context prod --listen 8080
    """
    from ripstop.flows.archive import Archive
    from ripstop.flows.reader import FlowReader
    from ripstop.web.cache import PageCache

    if attached:
        _attach_to_controller()
    options = WebOptions.read(given)
    guard = options.guard()
    with ExitStack() as stack:
        if paths:
            source, flows = _files(paths, skip_unsupported), None
        else:
            source, flows = _live_cluster(stack, controller)
        flows = Archive(flow_log) if flow_log else flows
        window = since or (None if flow_log else _LIVE_WINDOW_SECONDS)
        since_ms = max(0, round((time.time() - window) * 1000)) if window else 0
        reader = FlowReader(flows, since_ms) if flows else None
        _serve(stack.enter_context(PageCache(source, _caveats, reader, window)), options, guard)


def _attach_to_controller() -> None:
    """Gives way to it, and ends with it however it ends, which closes standard input."""

    def wait() -> None:
        os.read(0, 1)
        os._exit(0)

    os.nice(_NICENESS)
    threading.Thread(target=wait, daemon=True).start()


def _files(paths: Sequence[str], skip_unsupported: bool) -> "Source":
    from ripstop.web.sources import Files

    source = Files(paths, lambda: read_manifests(paths, skip_unsupported), skip_unsupported)
    populated_cluster(source.manifests(), paths)
    return source


def _live_cluster(stack: ExitStack, controller: ControllerTarget) -> tuple["Source", "FlowSource"]:
    from ripstop.protocols.admin import AdminClient
    from ripstop.protocols.flows import FlowsClient
    from ripstop.web.sources import LiveCluster

    try:
        target = controller.resolve()
        client = stack.enter_context(AdminClient(target))
        with as_messages(target.addresses):
            client.status()
    except BadInput as error:
        raise BadInput(f"{error.message}\nTo show files instead, give -f PATH.") from None
    return LiveCluster(client), stack.enter_context(FlowsClient(target))


def _caveats(manifests: "Manifests", cluster: "Cluster") -> list[str]:
    from ripstop.cli.reports import notes

    return notes.about_input(manifests, cluster) + notes.about_addresses([cluster])


def _serve(cache: "PageCache", options: WebOptions, guard: "Guard") -> None:
    import logging
    from contextlib import AsyncExitStack

    from ripstop.cli.reports.explain import sections
    from ripstop.daemons.process import forever, run_daemon
    from ripstop.web.server import serving

    async def main(_: object) -> None:
        address = options.web
        async with AsyncExitStack() as stack:
            try:
                port = await stack.enter_async_context(
                    serving(cache, sections, guard, address.host, address.port)
                )
            except OSError as error:
                reason = os.strerror(error.errno) if error.errno else error
                raise BadInput(f"cannot serve on {address}: {reason}; try another") from None
            url = f"{'https' if guard.tls else 'http'}://{address._replace(port=port)}/"
            logging.getLogger(__name__).info("the page is at %s", url)
            await forever()

    run_daemon(main, (BadInput,), options.logs)
