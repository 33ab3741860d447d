"""Gives workloads their endpoints while no controller answers.

The share has endpoints that no link uses: reservations, and those of workloads that ended without
the controller's knowledge. Their addresses are this host's, and all hosts know their labels. A
workload with the same fingerprint may take one over, by an *offline claim*.

This stands between the share and the dataplane. The workload's endpoint is made anew from the
share at every batch, so it has the newest policy, and is gone once the address is not this host's.
"""

from collections.abc import Collection, Iterable, Sequence
from ipaddress import ip_address, ip_network
from itertools import product

from ripstop.agent.attach.kept_claims import KeptClaims
from ripstop.agent.attach.stopped_names import StoppedNames
from ripstop.messages import dataplane_pb2 as pb
from ripstop.messages.admin_pb2 import Key
from ripstop.messages.hosts_pb2 import Claim, ClaimRequest, WorkloadSpec
from ripstop.messages.items import key_of
from ripstop.messages.reservations import RESERVED, fingerprint_of, is_called, is_spare, unique_name

_KIND = "WorkloadEndpoint"
_Update = pb.WorkloadEndpointUpdate


class CannotStart(Exception):
    """The message says why not without a controller."""


class OfflineEndpoints:
    def __init__(self, node: str, kept: KeptClaims) -> None:
        self._node = node
        self._kept = kept
        self._share: dict[bytes, pb.ToDataplane] = {}
        self._shown: dict[bytes, pb.ToDataplane] = {}
        self._pools: dict[str, str] = {}
        self._names = StoppedNames()
        self._had_claims = False
        self.is_connected = False

    def rewrite(self, messages: Iterable[pb.ToDataplane]) -> list[pb.ToDataplane]:
        """What the dataplane gets for a batch. An empty one brings it the claims' changes."""
        claims = self._kept.offline()
        is_stale, self._had_claims = self._had_claims or bool(claims), bool(claims)
        result = []
        for message in messages:
            match message.WhichOneof("payload"):
                case "workload_endpoint_update":
                    self._share[key_of(message)], is_stale = message, True
                    continue
                case "workload_endpoint_remove":
                    self._share.pop(key_of(message), None)
                    is_stale = True
                    continue
                case "pool_update":
                    self._pools[message.pool_update.id] = message.pool_update.pool.cidr
                case "pool_remove":
                    self._pools.pop(message.pool_remove.id, None)
            result.append(message)
        if is_stale:
            before, self._shown = self._shown, self._endpoints(claims)
            result += map(pb.ToDataplane.FromString, before.keys() - self._shown.keys())
            result += (each for key, each in self._shown.items() if before.get(key) is not each)
        return self._names.rewrite(result, resolve=bool(claims) or not self.is_connected)

    @property
    def pools(self) -> list[str]:
        """Their CIDRs."""
        return sorted(self._pools.values())

    def knows(self, workload: WorkloadSpec) -> bool:
        """Whether the share has the policy for those labels."""
        wanted = fingerprint_of(workload)
        return bool(wanted) and any(e.endpoint.fingerprint == wanted for e in _updates(self._share))

    def claim(self, request: ClaimRequest, links: Collection[str]) -> Claim:
        """Raises CannotStart. The caller must keep the claim before it awaits anything."""
        workload, wanted = request.workload, fingerprint_of(request.workload)
        if not wanted:
            raise CannotStart("such a workload needs one to start")
        alike = [each for each in _updates(self._share) if each.endpoint.fingerprint == wanted]
        if not alike:
            raise CannotStart("no workload with these labels has run on this host")
        taken = self._kept.addresses(but=request.interface)
        free = [
            each
            for each in alike
            if each.endpoint.name == request.interface or each.endpoint.name not in links
            if taken.isdisjoint(_addresses(each)) and self._suits(each, request)
        ]
        if not free:
            raise CannotStart("this host has no address left for a workload with these labels")
        source = min(free, key=lambda each: _distance(each, request))
        others = [
            each
            for each in _updates(self._endpoints(self._kept.offline()))
            if _addresses(each) != _addresses(source) and each.endpoint.name != request.interface
        ]
        _require_free_ports(workload, others)
        name = _name(source).partition("@")[0] or workload.name
        if any(each.id.workload_id == f"{workload.namespace}/{name}" for each in others):
            name = unique_name(workload.name, self._node, request.interface)
        claim = Claim(
            key=Key(kind=_KIND, namespace=workload.namespace, name=name),
            id=workload.id,
            runtime=workload.runtime,
            interface=request.interface,
            addresses=_addresses(source),
            request=ClaimRequest(interface=request.interface, mac=request.mac, workload=workload),
        )
        claim.request.workload.addresses[:] = claim.addresses
        claim.request.workload.ClearField("pools")
        return claim

    def _suits(self, update: _Update, request: ClaimRequest) -> bool:
        """A stopped workload's address waits for it, unless another asks for that very one."""
        workload, addresses = request.workload, _addresses(update)
        if workload.addresses:
            return set(workload.addresses) <= set(addresses)
        pools = [ip_network(c) for n, c in self._pools.items() if {n, c} & set(workload.pools)]
        if workload.pools and not all(any(ip_address(a) in p for p in pools) for a in addresses):
            return False
        is_its_own = update.endpoint.name == request.interface
        return is_its_own or is_called(_name(update), workload.name) or _is_spare(update)

    def _endpoints(self, claims: Sequence[Claim]) -> dict[bytes, pb.ToDataplane]:
        interfaces = {claim.interface for claim in claims}
        by_addresses = {tuple(claim.addresses): claim for claim in claims}
        shown, taken_over = {}, {}
        for key, message in self._share.items():
            update = message.workload_endpoint_update
            claim = by_addresses.get(_addresses(update)) if claims else None
            if claim and update.endpoint.fingerprint == fingerprint_of(claim.request.workload):
                taken_over[claim.interface] = claim, update
            elif update.endpoint.state != RESERVED and update.endpoint.name not in interfaces:
                shown[key] = message
        for claim, source in taken_over.values():
            message = _endpoint(claim, source, claim.key.name)
            if key_of(message) in shown:
                name = unique_name(claim.key.name, self._node, claim.interface)
                message = _endpoint(claim, source, name)
            shown[key_of(message)] = message
        return shown


def without_reservations(share: Iterable[pb.ToDataplane]) -> list[pb.ToDataplane]:
    return [each for each in share if each.workload_endpoint_update.endpoint.state != RESERVED]


def _endpoint(claim: Claim, source: _Update, name: str) -> pb.ToDataplane:
    message = pb.ToDataplane(workload_endpoint_update=source)
    update, endpoint = message.workload_endpoint_update, message.workload_endpoint_update.endpoint
    update.id.workload_id, update.id.endpoint_id = f"{claim.key.namespace}/{name}", _KIND
    endpoint.state, endpoint.name, endpoint.mac = "active", claim.interface, claim.request.mac
    endpoint.ClearField("published_ports")
    endpoint.published_ports.extend(_published(claim.request.workload))
    return message


def _published(workload: WorkloadSpec) -> list[pb.PublishedPort]:
    return [
        pb.PublishedPort(
            protocol=port.protocol.lower(),
            host_address=port.host_address,
            host_port=port.host_port,
            port=port.port,
        )
        for port in workload.ports
        if port.host_port
    ]


def _require_free_ports(workload: WorkloadSpec, others: Iterable[_Update]) -> None:
    for other in others:
        for mine, theirs in product(_published(workload), other.endpoint.published_ports):
            is_same = (mine.protocol, mine.host_port) == (theirs.protocol, theirs.host_port)
            if is_same and _overlap(mine.host_address, theirs.host_address):
                holder = other.id.workload_id
                raise CannotStart(f"port {mine.host_port} is already published by {holder}")


def _overlap(one: str, other: str) -> bool:
    if not (one and other) or one == other:
        return True
    return (":" in one) == (":" in other) and bool({one, other} & {"0.0.0.0", "::"})


def _distance(update: _Update, request: ClaimRequest) -> tuple[bool, ...]:
    """Least for the endpoint that the workload had before."""
    return (
        update.endpoint.name != request.interface,
        _is_spare(update),
        list(update.endpoint.published_ports) != _published(request.workload),
    )


def _updates(messages: dict[bytes, pb.ToDataplane]) -> Iterable[_Update]:
    return (message.workload_endpoint_update for message in messages.values())


def _addresses(update: _Update) -> tuple[str, ...]:
    nets = (*update.endpoint.ipv4_nets, *update.endpoint.ipv6_nets)
    return tuple(net.partition("/")[0] for net in nets)


def _name(update: _Update) -> str:
    return update.id.workload_id.partition("/")[2]


def _is_spare(update: _Update) -> bool:
    return is_spare(_name(update))
