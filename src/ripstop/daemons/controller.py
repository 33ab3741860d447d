"""A controller process: its options, and its parts in the order they start."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ripstop.controller.controller import Controller
from ripstop.controller.store import StoreError, Unavailable
from ripstop.controller.trust.authority import TrustSettings
from ripstop.daemons import store as stores
from ripstop.daemons import web
from ripstop.daemons.defaults import CLUSTER_FOLDER
from ripstop.daemons.errors import DaemonError
from ripstop.daemons.kubernetes import kubernetes_follower
from ripstop.daemons.listeners import is_absent, keep_open, serve, serve_when_present
from ripstop.daemons.monitor.monitor import Monitor
from ripstop.daemons.process import MonitorOptions, forever, run_daemon
from ripstop.flows.writer import FlowWriter, Retention
from ripstop.protocols.trust.files import CredentialsError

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
    kubeconfig: Path | None
    in_cluster: bool
    store: stores.StoreOptions
    page: web.WebOptions | None
    retention: Retention


def run_controller(options: ControllerOptions, monitoring: MonitorOptions) -> None:
    async def main(monitor: Monitor) -> None:
        async with running_controller(options) as controller:
            with monitor.watching(controller):
                await forever()

    run_daemon(main, CONTROLLER_ERRORS, monitoring)


@asynccontextmanager
async def running_controller(
    options: ControllerOptions, *, is_early: bool = False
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
        store = stores.open_store(options.store)
        stack.push_async_callback(store.close)
        flow_log = FlowWriter(options.data / CLUSTER_FOLDER, options.retention)
        controller = Controller(store, trust, flow_log)
        follower = await kubernetes_follower(
            stack, controller, options.kubeconfig, options.in_cluster
        )
        await _once_available(controller.load)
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
            if follower:
                tasks.create_task(follower.run())
            if options.page:
                tasks.create_task(web.keep_serving(options.page, options.listen[0]))
            yield controller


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
