"""Tells the agents where the controller is and which CA it has, in a ConfigMap that they mount."""

import asyncio
import logging
from collections.abc import Callable

from ripstop import rpc
from ripstop.integrations.kubernetes.api import Api
from ripstop.integrations.kubernetes.errors import KubernetesError
from ripstop.integrations.kubernetes.namespace import CONFIG_MAPS, Objects, version_of
from ripstop.integrations.kubernetes.resources import SERVICES
from ripstop.protocols.trust import node_joining

log = logging.getLogger(__name__)

CONFIG_MAP = "ripstop-cluster"
SERVICE = "ripstop-controller"

_LOOK_SECONDS = 15.0
_RETRY_SECONDS = 1.0


class Publisher:
    def __init__(self, api: Api, namespace: str, authority: Callable[[], str]) -> None:
        self._api = api
        self._namespace = namespace
        self._config_maps = Objects(api, CONFIG_MAPS, namespace)
        self._authority = authority
        self.has_published = False
        self.problem = ""

    async def run(self) -> None:
        while True:
            try:
                await self._publish()
                self.has_published, self.problem = True, ""
            except KubernetesError as error:
                if str(error) != self.problem:
                    log.warning("cannot publish the ConfigMap %s: %s", CONFIG_MAP, error)
                self.problem = str(error)
            await asyncio.sleep(_RETRY_SECONDS if self.problem else _LOOK_SECONDS)

    async def _publish(self) -> None:
        data = {
            node_joining.AUTHORITY: self._authority(),
            node_joining.CONTROLLER: await self._address(),
            node_joining.CLUSTER_DNS: " ".join(await self._cluster_dns()),
        }
        present = await self._config_maps.get(CONFIG_MAP)
        is_current = present and present.get("data") == data
        if not is_current:
            await self._config_maps.put(CONFIG_MAP, {"data": data}, version_of(present))

    async def _address(self) -> str:
        """By number: the cluster's DNS runs in pods, which wait for the agents."""
        service = await self._api.find(SERVICES, SERVICE, self._namespace)
        if not service or service["spec"].get("clusterIP", "None") == "None":
            raise KubernetesError(
                f"there is no Service {self._namespace}/{SERVICE} with a cluster IP; "
                "apply ripstop.yaml again"
            )
        return str(rpc.Address(service["spec"]["clusterIP"], service["spec"]["ports"][0]["port"]))

    async def _cluster_dns(self) -> list[str]:
        service = await self._api.find(SERVICES, "kube-dns", "kube-system")
        addresses = service["spec"].get("clusterIPs", ()) if service else ()
        return [address for address in addresses if address != "None"]
