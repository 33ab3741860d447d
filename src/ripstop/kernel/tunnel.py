"""The VXLAN device that we want, and the work of making the kernel agree."""

import hashlib
from dataclasses import dataclass
from ipaddress import ip_address

from ripstop.host.settings import OVERLAY_DEVICE
from ripstop.kernel.links import Link, Vxlan
from ripstop.kernel.network import Network
from ripstop.kernel.owned import Failure

NETWORK_ID = 4082


def mac_of(host_address: str) -> str:
    """Of the device on the host with that address, so that hosts need not tell each other."""
    return (b"\x66" + hashlib.sha256(ip_address(host_address).packed).digest()[:5]).hex(":")


@dataclass(frozen=True, slots=True)
class Tunnel:
    local: str
    port: int
    mtu: int
    peers: frozenset[str]
    addresses: frozenset[str]
    """The device's own, from which this host speaks to far workloads."""


class OwnedTunnel:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._wanted: Tunnel | None = None
        self._in_doubt = True
        self._was_right = False

    def want(self, tunnel: Tunnel | None) -> None:
        if tunnel != self._wanted:
            self._wanted, self._in_doubt, self._was_right = tunnel, True, False

    def check(self) -> None:
        self._in_doubt |= self._wanted is not None

    def withdraw(self) -> list[Failure]:
        """Before the firewall lets go of the port."""
        if self._wanted or not self._in_doubt:
            return []
        try:
            if link := self._network.links.find(OVERLAY_DEVICE):
                self._network.links.delete(link.index)
        except OSError as error:
            return [Failure(0, f"cannot remove {OVERLAY_DEVICE}", error)]
        self._in_doubt = False
        return []

    def install(self, repairs: list[str]) -> list[Failure]:
        """After the firewall has closed the port to strangers."""
        if not self._wanted or not self._in_doubt:
            return []
        try:
            link, remade = self._ensure_device(self._wanted)
            changes = [
                remade,
                self._ensure_addresses(link.index, self._wanted.addresses),
                self._ensure_peers(link.index, self._wanted.peers),
            ]
        except OSError as error:
            return [Failure(0, f"cannot set up the VXLAN device {OVERLAY_DEVICE}", error)]
        if any(changes) and self._was_right:
            repairs.append(f"put back the VXLAN device {OVERLAY_DEVICE}")
        self._in_doubt, self._was_right = False, True
        return []

    def _ensure_device(self, wanted: Tunnel) -> tuple[Link, bool]:
        links, mac = self._network.links, mac_of(wanted.local)
        vxlan = Vxlan(NETWORK_ID, wanted.local, wanted.port)
        link = links.find(OVERLAY_DEVICE)
        if link and (link.mac, link.vxlan) != (mac, vxlan):
            links.delete(link.index)
            link = None
        link = link or links.add_vxlan(OVERLAY_DEVICE, vxlan, mac=mac)
        if link.admin_up and link.mtu == wanted.mtu:
            return link, False
        links.change(link.index, up=True, mtu=wanted.mtu)
        return link, True

    def _ensure_addresses(self, index: int, wanted: frozenset[str]) -> bool:
        addresses = self._network.addresses
        present = {
            address.ip: address.prefix_length
            for address in addresses.all()
            if address.index == index and not ip_address(address.ip).is_link_local
        }
        for ip in wanted - present.keys():
            addresses.add(index, ip)
        for ip in present.keys() - wanted:
            addresses.delete(index, f"{ip}/{present[ip]}")
        return wanted != present.keys()

    def _ensure_peers(self, index: int, peers: frozenset[str]) -> bool:
        fdb = self._network.fdb
        present, wanted = fdb.all(index), {mac_of(peer): peer for peer in peers}
        for mac, remote in present.items() - wanted.items():
            fdb.delete(index, mac, remote)
        for mac, remote in wanted.items() - present.items():
            fdb.replace(index, mac, remote)
        return present != wanted
