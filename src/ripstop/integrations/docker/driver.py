"""Answers libnetwork's calls. What must outlast a restart is in the claims and Docker's records."""

import asyncio
import contextlib
import logging
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from ipaddress import ip_address, ip_network

from ripstop.agent.attach.attacher import DEFAULT_DEADLINE, Attacher, AttachError
from ripstop.agent.local.verbs import workload_from
from ripstop.integrations.docker.api import DockerError
from ripstop.integrations.docker.networks import check_new_network, fixed_addresses, network_options
from ripstop.integrations.docker.ports import ports_for
from ripstop.integrations.docker.resolv_conf import write_resolv_conf
from ripstop.integrations.docker.server import Method
from ripstop.integrations.docker.storage import Container, Json, Storage
from ripstop.kernel.netns import NetNamespace
from ripstop.kernel.network import Network
from ripstop.kernel.veth import GATEWAYS, add_gateway_neighbours
from ripstop.messages.hosts_pb2 import Claim, Port, WorkloadSpec
from ripstop.messages.reservations import PENDING, fingerprint_of, is_called

log = logging.getLogger(__name__)

RUNTIME = "docker"

_PORTS = "com.docker.network.portmap"
_NEXT_HOP, _CONNECTED = 0, 1
_ID = re.compile(r"[0-9a-z]{12,64}")
# Docker starts a network's containers in turn, and its API only after all have had theirs.
_OFFLINE_DEADLINE = 5.0
_START_SECONDS = 300.0
_POLL_SECONDS = 0.05


@dataclass
class _Endpoint:
    created: float
    sandbox: str = ""


class Driver:
    def __init__(
        self, attacher: Attacher, storage: Callable[[], Storage], tasks: asyncio.TaskGroup
    ) -> None:
        self._attacher = attacher
        self._storage = storage
        self._tasks = tasks
        self._endpoints: dict[str, _Endpoint] = {}
        self._choosing_ports = asyncio.Lock()
        self.expected: Container | None = None
        """The container that Docker has just been asked to start, if we were the one to ask."""

    def methods(self) -> dict[str, Method]:
        calls = {
            "GetCapabilities": _always({"Scope": "local", "ConnectivityScope": "local"}),
            "CreateNetwork": _create_network,
            "CreateEndpoint": self._create_endpoint,
            "Join": self._join,
            "ProgramExternalConnectivity": self._publish,
            "RevokeExternalConnectivity": self._publish,
            "DeleteEndpoint": self._delete_endpoint,
            "EndpointOperInfo": _always({"Value": {}}),
            **dict.fromkeys(
                ("Leave", "DeleteNetwork", "DiscoverNew", "DiscoverDelete"), _always({})
            ),
        }
        return {
            "Plugin.Activate": _always({"Implements": ["NetworkDriver"]}),
            **{f"NetworkDriver.{name}": method for name, method in calls.items()},
        }

    async def sweep(self) -> None:
        """Detaches what Docker gave up while the agent was away. Its peer is back on the host."""
        claims = [claim for claim in self._attacher.kept_claims() if claim.runtime == RUNTIME]
        links = await asyncio.to_thread(_link_names) if claims else ()
        for claim in claims:
            known = self._endpoints.get(claim.id)
            is_starting = known and time.monotonic() < known.created + _START_SECONDS
            if is_starting or self._peer_name(claim.id) not in links:
                continue
            if not await asyncio.to_thread(self._storage().has_endpoint, *claim.id.split("/")[1:]):
                log.info("releasing %s, whose container has ended", claim.key.name)
                await self._detach(claim.id)

    async def _create_endpoint(self, request: Json) -> Json:
        attachment_id, storage = _attachment_id(request), self._storage()
        network = await asyncio.to_thread(storage.network, request["NetworkID"])
        options = network_options(network.get("generic") or {})
        await self.sweep()
        is_connected = self._attacher.is_connected
        if self.expected and not is_connected:
            # With no controller, only the labels can tell which reserved address will do.
            workload = await asyncio.to_thread(_describe, storage, self.expected, network, request)
        else:
            workload = WorkloadSpec(
                id=attachment_id,
                runtime=RUNTIME,
                namespace=options.namespace,
                declared=True,
                pools=options.pools,
                annotations={PENDING: "true"},
            )
        workload.addresses[:] = fixed_addresses(request.get("Options") or {})
        given_mac = (request.get("Interface") or {}).get("MacAddress") or ""
        self._endpoints[attachment_id] = _Endpoint(time.monotonic())
        try:
            claim = await self._attacher.prepare(
                workload,
                self._peer_name(attachment_id),
                mac=given_mac,
                mtu=options.mtu,
                deadline=DEFAULT_DEADLINE if is_connected else _OFFLINE_DEADLINE,
            )
        except AttachError:
            self._endpoints.pop(attachment_id, None)
            raise
        addresses = _by_version(claim.addresses)
        if 4 not in addresses:
            await self._detach(attachment_id)
            raise DockerError("Docker needs an IPv4 address; apply an IPPool that has them")
        interface = {"Address": f"{addresses[4]}/32"}
        if 6 in addresses:
            interface["AddressIPv6"] = f"{addresses[6]}/128"
        if not given_mac:
            interface["MacAddress"] = claim.request.mac
        return {"Interface": interface}

    async def _join(self, request: Json) -> Json:
        attachment_id, sandbox = _attachment_id(request), request["SandboxKey"]
        prepared = self._attacher.claim_of(attachment_id)
        joined = {each.sandbox for key, each in self._endpoints.items() if key != attachment_id}
        if sandbox in joined or await asyncio.to_thread(_has_our_gateway, sandbox):
            raise DockerError(
                "the container is on a Ripstop network already, and one reaches all that policy "
                "allows; leave out the second"
            )
        self._endpoints.setdefault(attachment_id, _Endpoint(time.monotonic())).sandbox = sandbox
        container, network, workload = await asyncio.to_thread(_look_up, self._storage(), request)
        _require_wanted_addresses(container, network, prepared)
        guessed = prepared.request.workload
        if PENDING not in guessed.annotations and not _is_same(guessed, workload):
            raise AttachError("no controller answers, and another container starts", temporary=True)
        claim = await self._attacher.update(workload)
        # Only Docker's resolver knows the names on its other networks.
        if all(_names_network(key, network) for key in container.networks):
            await asyncio.to_thread(write_resolv_conf, container, claim)
        self._tasks.create_task(self._add_gateway_neighbours(claim, sandbox))
        gateways = {version: GATEWAYS[version] for version in _by_version(claim.addresses)}
        return {
            "InterfaceName": {"SrcName": self._peer_name(attachment_id), "DstPrefix": "eth"},
            "Gateway": gateways[4],
            "GatewayIPv6": gateways.get(6, ""),
            "StaticRoutes": _routes(gateways, self._attacher.pools),
            "DisableGatewayService": True,
        }

    async def _publish(self, request: Json) -> Json:
        """A call to revoke has no options, and so no ports."""
        bindings = (request.get("Options") or {}).get(_PORTS) or ()
        async with self._choosing_ports if bindings else contextlib.nullcontext():
            await self._set_ports(self._attacher.claim_of(_attachment_id(request)), bindings)
        return {}

    async def _set_ports(self, claim: Claim, bindings: Iterable[Json]) -> None:
        others = (each for each in self._attacher.kept_claims() if each.id != claim.id)
        published: list[Port] = [port for each in others for port in each.request.workload.ports]
        ports = await asyncio.to_thread(ports_for, bindings, published)
        if ports != list(claim.request.workload.ports):
            workload = WorkloadSpec()
            workload.CopyFrom(claim.request.workload)
            workload.ClearField("ports")
            workload.ports.extend(ports)
            await self._attacher.update(workload)

    async def _delete_endpoint(self, request: Json) -> Json:
        await self._detach(_attachment_id(request))
        return {}

    def _peer_name(self, attachment_id: str) -> str:
        """Like a workload's interface, so that it is closed while it is on the host."""
        return self._attacher.interface_for(f"{attachment_id}/peer")

    async def _detach(self, attachment_id: str) -> None:
        await self._attacher.detach(attachment_id)
        self._endpoints.pop(attachment_id, None)

    async def _add_gateway_neighbours(self, claim: Claim, sandbox: str) -> None:
        """Proxy ARP needs the host to have a default route. No call says when the peer is up."""
        ends = time.monotonic() + _START_SECONDS
        try:
            while claim.id in self._endpoints and time.monotonic() < ends:
                if await asyncio.to_thread(_try_gateway_neighbours, claim, sandbox):
                    return
                await asyncio.sleep(_POLL_SECONDS)
        except OSError as error:
            log.info("%s depends on proxy ARP for its gateway: %s", claim.key.name, error)


def _always(reply: Json) -> Method:
    async def answer(_: Json) -> Json:
        return reply

    return answer


async def _create_network(request: Json) -> Json:
    check_new_network(request)
    return {}


def _attachment_id(request: Json) -> str:
    if not request:  # Docker repeats a call that was cut off, but has used up its body.
        raise AttachError("the agent restarted while the container did", temporary=True)
    ids = str(request.get("NetworkID")), str(request.get("EndpointID"))
    if not all(map(_ID.fullmatch, ids)):
        raise DockerError("the call names no endpoint")
    return "/".join((RUNTIME, *ids))


def _look_up(storage: Storage, request: Json) -> tuple[Container, Json, WorkloadSpec]:
    network = storage.network(request["NetworkID"])
    endpoint = storage.endpoint(request["NetworkID"], request["EndpointID"])
    container = storage.container(endpoint["name"])
    aliases = endpoint.get("dnsNames") or endpoint.get("myAliases") or ()
    return container, network, _describe(storage, container, network, request, aliases)


def _describe(
    storage: Storage,
    container: Container,
    network: Json,
    request: Json,
    aliases: Iterable[str] = (),
) -> WorkloadSpec:
    options = network_options(network.get("generic") or {})
    fields = storage.identity(container).as_workload(RUNTIME, options.namespace, aliases)
    return workload_from({**fields, "id": _attachment_id(request), "pools": options.pools})


def _is_same(guessed: WorkloadSpec, found: WorkloadSpec) -> bool:
    return fingerprint_of(guessed) == fingerprint_of(found) and is_called(guessed.name, found.name)


def _names_network(key: str, network: Json) -> bool:
    return bool(key == network["name"] or network["id"].startswith(key))


def _require_wanted_addresses(container: Container, network: Json, claim: Claim) -> None:
    """Where Docker itself does not refuse --ip on this network, it ignores it."""
    for key, settings in container.networks.items():
        wanted = (settings.get("IPAMConfig") or {}) if _names_network(key, network) else {}
        for address in filter(None, (wanted.get("IPv4Address"), wanted.get("IPv6Address"))):
            if str(ip_address(address)) not in claim.addresses:
                raise DockerError(
                    f"Docker hides --ip from its drivers; use driver-opt=ip={address}"
                )


def _by_version(addresses: Iterable[str]) -> dict[int, str]:
    return {ip_address(address).version: address for address in addresses}


def _routes(gateways: dict[int, str], pools: Iterable[str]) -> list[Json]:
    """The pools have their own, since another network may get the default route."""
    direct = [
        {"Destination": str(ip_network(gateway)), "RouteType": _CONNECTED}
        for gateway in gateways.values()
    ]
    return direct + [
        {"Destination": pool, "RouteType": _NEXT_HOP, "NextHop": gateways[version]}
        for pool in pools
        if (version := ip_network(pool).version) in gateways
    ]


def _link_names() -> set[str]:
    with Network() as host:
        return {link.name for link in host.links.all()}


def _has_our_gateway(sandbox: str) -> bool:
    """Before Docker 28, a container that is starting has no namespace yet."""
    try:
        with NetNamespace(sandbox) as namespace, Network(namespace) as network:
            return any(route.gateway == GATEWAYS[4] for route in network.routes.all())
    except OSError:
        return False


def _try_gateway_neighbours(claim: Claim, sandbox: str) -> bool:
    with Network() as host:
        if not host.links.get(claim.interface).up:
            return False
    with NetNamespace(sandbox) as namespace:
        add_gateway_neighbours(namespace, claim.request.mac, claim.addresses)
    return True
