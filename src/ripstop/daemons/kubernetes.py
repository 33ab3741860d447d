"""A controller's parts that speak to Kubernetes. It loads only with the extra."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from ripstop.controller.controller import Controller
from ripstop.daemons.errors import DaemonError
from ripstop.daemons.listeners import keep_open
from ripstop.daemons.store import StoreOptions, open_api
from ripstop.integrations.kubernetes.errors import KubernetesError
from ripstop.integrations.kubernetes.follower import Follower
from ripstop.integrations.kubernetes.lease import Lease, LeaseLost
from ripstop.integrations.kubernetes.lost_pods import keep_deleting_lost_pods
from ripstop.integrations.kubernetes.namespace import LEASES, Objects
from ripstop.integrations.kubernetes.nodes import NodeDirectory
from ripstop.integrations.kubernetes.publisher import Publisher
from ripstop.integrations.kubernetes.resources import SERVICES

_LOOK_SECONDS = 2.0


class Kubernetes(AsyncExitStack):
    """It always follows the cluster. With a namespace of its own it also admits the nodes."""

    def __init__(self, options: StoreOptions) -> None:
        super().__init__()
        self._api = api = open_api(options)
        self._in_cluster = options.in_cluster
        self._namespace = namespace = options.kubernetes_namespace
        self.directory = NodeDirectory(api, namespace) if namespace else None
        self._lease = None
        if namespace and not options.etcd:
            self._lease = Lease(Objects(api, LEASES, namespace))
        self._first_failsafe = AsyncExitStack()
        self._awaited: Callable[[], str] = lambda: "it is starting"

    async def start(self) -> None:
        """Returns when this controller may serve."""
        await self.enter_async_context(self._api)
        # Else a host policy from Kubernetes could cut off the way by which its cure comes.
        await keep_open(
            await self.enter_async_context(self._first_failsafe), "out", [self._api.port]
        )
        if self._lease:
            self.push_async_callback(self._lease.release)
            await self._lease.acquire()

    def attach(self, controller: Controller) -> None:
        self._follower = Follower(self._api, controller.mirror)
        self._publisher = publisher = self._namespace and Publisher(
            self._api, self._namespace, lambda: controller.authority.signer.certificate
        )

        def awaited() -> str:
            """Only the first of each counts: afterwards the nodes still need their controller."""
            if publisher and not publisher.has_published:
                return publisher.problem or "it is starting"
            if (
                publisher
                and not controller.mirror.has_synced
                and (now := controller.mirror.status())
            ):
                return "; ".join(["it has not read the cluster yet", *now.problems])
            return ""

        self._awaited = awaited

    def why_not_ready(self) -> str:
        return (self._lease and self._lease.problem) or self._awaited()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._follower.run())
                if self._in_cluster:
                    tasks.create_task(self._narrow_failsafe())
                if self._publisher:
                    tasks.create_task(self._publisher.run())
                if self._lease and self._namespace:
                    tasks.create_task(self._lease.keep())
                    tasks.create_task(keep_deleting_lost_pods(self._api, self._namespace))
        except* LeaseLost as lost:
            raise DaemonError(str(lost.exceptions[0])) from None

    async def _narrow_failsafe(self) -> None:
        """Policy sees the port behind the Service, so all of HTTPS need not stay open."""
        while True:
            with suppress(KubernetesError):
                service = await self._api.find(SERVICES, "kubernetes", "default")
                ports = service["spec"]["ports"] if service else ()
                if behind := [
                    each["targetPort"] for each in ports if each["port"] == self._api.port
                ]:
                    await keep_open(self, "out", behind)
                    await self._first_failsafe.aclose()
                return
            await asyncio.sleep(_LOOK_SECONDS)
