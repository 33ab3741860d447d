"""A controller process: its options, and its parts in the order they start."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import click

from ripstop.cli.changes import duration
from ripstop.cli.connection import DEFAULT_ADDRESS, address, address_list
from ripstop.cli.output import BadInput
from ripstop.daemons import store as stores
from ripstop.daemons import web
from ripstop.daemons.flows import CLUSTER_FOLDER, read_retention
from ripstop.daemons.kubernetes import kubernetes_follower
from ripstop.daemons.options import pick
from ripstop.daemons.transport import serve, with_local_socket
from ripstop.flows.writer import FlowWriter, Retention

if TYPE_CHECKING:
    from ripstop.controller.controller import Controller

log = logging.getLogger(__name__)
T = TypeVar("T")

_STORE_RETRY_SECONDS = 0.2
_MIN_LIFETIME, _MAX_LIFETIME = 60, 3650 * 86400


def _lifetime(text: str) -> float:
    if not _MIN_LIFETIME <= (seconds := duration(text)) <= _MAX_LIFETIME:
        raise ValueError("a certificate lasts from 1m to 3650d")
    return seconds


OPTIONS = (
    click.option(
        "--listen",
        metavar="ADDRESS",
        multiple=True,
        show_default=f"{DEFAULT_ADDRESS}; with another --data, controller.sock in there",
        type=address,
        help="unix:FILE, or HOST:PORT with mutual TLS; may be repeated.",
    ),
    click.option(
        "--advertise",
        metavar="HOST:PORT[,…]",
        type=address_list,
        show_default="where it listens",
        help="The controllers' addresses, for join lines and credentials.",
    ),
    click.option(
        "--ca",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Your own CA's key and certificate, to issue with in place of the built-in CA.",
    ),
    click.option(
        "--server-certificate",
        type=click.Path(dir_okay=False, path_type=Path),
        help="The controller's key and certificate, and the CA's, if you issue all certificates.",
    ),
    click.option(
        "--certificate-lifetime",
        metavar="DURATION",
        type=_lifetime,
        default="90d",
        help="How long a certificate lasts. It is renewed after a third of that.",
    ),
    click.option(
        "--kubeconfig",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Follow the Kubernetes cluster of this file's current context.",
    ),
    click.option(
        "--in-cluster", is_flag=True, help="Follow Kubernetes with this pod's service account."
    ),
    *stores.OPTIONS,
    *web.OPTIONS,
)


@dataclass(frozen=True)
class ControllerOptions:
    data: Path
    listen: tuple[str, ...]
    """The first is a Unix socket."""
    advertise: str | None
    ca: Path | None
    server_certificate: Path | None
    certificate_lifetime: float
    kubeconfig: Path | None
    in_cluster: bool
    store: stores.StoreOptions
    page: web.WebOptions | None
    retention: Retention

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        page = web.WebOptions.read(given) if given["web"] else None
        if page:
            page.guard("web-")
        store, retention = pick(stores.StoreOptions, given), read_retention(given)
        listen = tuple(with_local_socket(given["listen"], given["data"]))
        parts = {"listen": listen, "store": store, "page": page, "retention": retention}
        return pick(cls, {**given, **parts})


@asynccontextmanager
async def running_controller(options: ControllerOptions) -> AsyncIterator["Controller"]:
    """It serves until the block is cancelled or fails."""
    from ripstop.controller.controller import Controller
    from ripstop.controller.trust.authority import TrustSettings

    if options.ca and options.server_certificate:
        raise BadInput("give --ca if Ripstop issues the certificates, or else --server-certificate")
    trust = TrustSettings(options.ca, options.server_certificate, options.certificate_lifetime)
    async with AsyncExitStack() as stack:
        await _keep_etcd_reachable(stack, options.store)
        store = stores.open_store(options.store)
        stack.push_async_callback(store.close)
        flow_log = FlowWriter(options.data / CLUSTER_FOLDER, options.retention)
        controller = Controller(store, trust, flow_log)
        follower = await kubernetes_follower(
            stack, controller, options.kubeconfig, options.in_cluster
        )
        await _once_available(controller.load)
        addresses = await _once_available(
            lambda: serve(stack, controller, options.listen, options.advertise)
        )
        log.info(
            "at revision %d, on %s", controller.replica.revision, ", ".join(map(str, addresses))
        )
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(controller.run())
            if follower:
                tasks.create_task(follower.run())
            if options.page:
                tasks.create_task(web.keep_serving(options.page, options.listen[0]))
            yield controller


async def _keep_etcd_reachable(stack: AsyncExitStack, store: stores.StoreOptions) -> None:
    if sys.platform == "linux":
        from ripstop.kernel.controller_ports import announce

        for port in store.etcd_ports:
            await stack.enter_async_context(announce("out", port))


async def _once_available(step: Callable[[], Awaitable[T]]) -> T:
    """After a power cut, etcd may be the last to come back."""
    from ripstop.controller.store import Unavailable

    reason = ""
    while True:
        try:
            return await step()
        except Unavailable as error:
            if str(error) != reason:
                reason = str(error)
                log.warning("waiting for the store: %s", reason)
            await asyncio.sleep(_STORE_RETRY_SECONDS)


def controller_errors() -> tuple[type[Exception], ...]:
    """Those that end the process with a message, not a trace."""
    from ripstop.controller.store import StoreError, Unavailable
    from ripstop.protocols.trust.files import CredentialsError

    return StoreError, Unavailable, CredentialsError, BadInput
