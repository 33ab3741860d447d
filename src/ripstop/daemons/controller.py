"""A controller process: its options, and its parts in the order they start."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ripstop.controller.controller import Controller
from ripstop.controller.store import StoreError, Unavailable
from ripstop.controller.trust.authority import TrustSettings
from ripstop.daemons import store as stores
from ripstop.daemons import web
from ripstop.daemons.defaults import CLUSTER_FOLDER, is_local
from ripstop.daemons.errors import DaemonError, require_extra
from ripstop.daemons.listeners import is_absent, keep_open, serve, serve_when_present
from ripstop.daemons.monitor.monitor import Monitor
from ripstop.daemons.process import MonitorOptions, forever, run_daemon
from ripstop.flows.writer import FlowWriter, Retention
from ripstop.plumbing.garbage import no_cycle_collection
from ripstop.protocols.trust.files import CredentialsError

if TYPE_CHECKING:
    from ripstop.daemons.kubernetes import Kubernetes

log = logging.getLogger(__name__)
T = TypeVar("T")

CONTROLLER_ERRORS = (StoreError, Unavailable, CredentialsError)
_STORE_RETRY_SECONDS = 0.2


@dataclass(frozen=True)
class ControllerOptions:
    data: Path
    listen: tuple[str, ...]
    """The first is a Unix socket."""
    advertise: str | None
    ca: Path | None
    next_ca: Path | None
    server_certificate: Path | None
    certificate_lifetime: float
    store: stores.StoreOptions
    page: web.WebOptions | None
    retention: Retention


def run_controller(options: ControllerOptions, monitoring: MonitorOptions) -> None:
    async def main(monitor: Monitor) -> None:
        async with running_controller(options, monitor) as controller:
            with monitor.watching(controller):
                await forever()

    run_daemon(main, CONTROLLER_ERRORS, monitoring)


@asynccontextmanager
async def running_controller(
    options: ControllerOptions, monitor: Monitor, *, is_early: bool = False
) -> AsyncIterator[Controller]:
    """It serves until the block is cancelled or fails.

    `is_early`: it starts before the network, so an address that is not there yet is waited for.
    """
    if (options.ca or options.next_ca) and options.server_certificate:
        raise DaemonError(
            "give --ca if Ripstop issues the certificates, or else --server-certificate"
        )
    trust = TrustSettings(
        options.ca, options.server_certificate, options.certificate_lifetime, options.next_ca
    )
    async with AsyncExitStack() as stack:
        await keep_open(stack, "out", options.store.etcd_ports)
        kubernetes = await _start_kubernetes(stack, options, monitor)
        store = stores.open_store(options.store)
        stack.push_async_callback(store.close)
        flow_log = FlowWriter(options.data / CLUSTER_FOLDER, options.retention)
        controller = Controller(
            store, trust, flow_log, kubernetes.directory if kubernetes else None
        )
        if kubernetes:
            kubernetes.attach(controller)
        with no_cycle_collection():
            await _once_available(controller.load)
            gc.freeze()  # or the next collection would walk the whole cluster
        late = [address for address in options.listen if is_early and is_absent(address)]
        addresses = await _once_available(
            lambda: serve(stack, controller, options.listen, options.advertise, late)
        )
        log.info(
            "at revision %d, on %s", controller.replica.revision, ", ".join(map(str, addresses))
        )
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(controller.run())
            for address in late:
                tasks.create_task(serve_when_present(controller, address))
            if kubernetes:
                tasks.create_task(kubernetes.run())
            if options.page:
                tasks.create_task(web.keep_serving(options.page, options.listen[0]))
            yield controller


async def _start_kubernetes(
    stack: AsyncExitStack, options: ControllerOptions, monitor: Monitor
) -> "Kubernetes | None":
    if not options.store.uses_kubernetes:
        return None
    if options.store.kubernetes_namespace and (
        options.server_certificate or all(map(is_local, options.listen))
    ):
        raise DaemonError(
            "with --kubernetes-namespace the controller admits nodes, so it needs --listen "
            "HOST:PORT, and no --server-certificate"
        )
    for package in ("lightkube", "httpx2"):
        require_extra("kubernetes", package, "Kubernetes")
    from ripstop.daemons.kubernetes import Kubernetes

    kubernetes = await stack.enter_async_context(Kubernetes(options.store))
    stack.enter_context(monitor.awaiting(kubernetes.why_not_ready))
    await kubernetes.start()
    return kubernetes


async def _once_available(step: Callable[[], Awaitable[T]]) -> T:
    """After a power cut, etcd may be the last to come back."""
    reason = ""
    while True:
        try:
            return await step()
        except Unavailable as error:
            if str(error) != reason:
                reason = str(error)
                log.warning("waiting for the store: %s", reason)
            await asyncio.sleep(_STORE_RETRY_SECONDS)
