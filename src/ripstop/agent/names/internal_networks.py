"""The addresses that no name may open: the cluster's own, and those that mean something local."""

from collections.abc import Iterable
from contextlib import suppress

from ripstop.agent.endpoints.ipvs import SERVICE_INTERFACE
from ripstop.host.addresses import Cidr, pack
from ripstop.host.updates import IpSetDelta, IpSetUpdate
from ripstop.kernel.monitor import InterfaceUpdate
from ripstop.messages import dataplane_pb2 as pb
from ripstop.messages.names import INTERNAL_ADDRESSES
from ripstop.rules.dns import RESOLVER

_SPECIAL = (
    *("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3"),
    *("::/96", "::ffff:0:0/96", "fe80::/10", "ff00::/8", RESOLVER[6]),
)


def _packed(texts: Iterable[str]) -> set[bytes]:
    addresses = set()
    for text in texts:
        with suppress(ValueError):
            addresses.add(pack(text.partition("/")[0]))
    return addresses


def _span(net: str) -> tuple[bytes, bytes]:
    cidr = Cidr.parse(net)
    return cidr.first, cidr.last


class InternalNetworks:
    def __init__(self) -> None:
        self._spans = {net: _span(net) for net in _SPECIAL}
        self._cluster: set[bytes] = set()
        self._hosts: dict[str, set[bytes]] = {}
        self._interfaces: dict[str, set[bytes]] = {}
        self._of_hosts: set[bytes] | None = None
        self.has_grown = False
        """For the caller to reset."""

    def on_update(self, update: object) -> None:
        match update:
            case IpSetUpdate(name, members) if name == INTERNAL_ADDRESSES and members is not None:
                self._cluster = _packed(members)
            case IpSetDelta(name, added, removed) if name == INTERNAL_ADDRESSES:
                self._cluster -= _packed(removed)
                self._cluster |= _packed(added)
            case pb.PoolUpdate():
                with suppress(ValueError):
                    self._spans[f"pool {update.id}"] = _span(update.pool.cidr)
            case pb.PoolRemove():
                self._spans.pop(f"pool {update.id}", None)
            case pb.HostUpdate():
                self._note(self._hosts, update.hostname, (update.ipv4_addr, update.ipv6_addr))
            case pb.HostRemove():
                self._note(self._hosts, update.hostname, ())
            case InterfaceUpdate():
                routable = (each for each in update.addresses if not each.startswith("fe80:"))
                if not self._note(self._interfaces, update.name, routable):
                    return
            case _:
                return
        self.has_grown = True

    def _note(self, table: dict[str, set[bytes]], key: str, texts: Iterable[str]) -> bool:
        before = table.pop(key, set())
        if addresses := _packed(texts):
            table[key] = addresses
        if addresses != before:
            self._of_hosts = None
        return addresses != before

    @property
    def own(self) -> set[bytes]:
        """This host's addresses, without those that IPVS forwards."""
        named = self._interfaces.items()
        return set().union(*(found for name, found in named if name != SERVICE_INTERFACE))

    def __contains__(self, address: bytes) -> bool:
        if self._of_hosts is None:
            self._of_hosts = set().union(*self._interfaces.values(), *self._hosts.values())
        if address in self._cluster or address in self._of_hosts:
            return True
        spans = self._spans.values()
        return any(first <= address <= last and len(first) == len(address) for first, last in spans)
