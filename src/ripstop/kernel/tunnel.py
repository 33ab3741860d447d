"""The VXLAN device that we want, and the work of making the kernel agree."""

import hashlib
from dataclasses import dataclass
from ipaddress import ip_address

from ripstop.host.settings import OVERLAY_DEVICE
from ripstop.kernel.links import Link, Vxlan
from ripstop.kernel.network import Network
from ripstop.kernel.owned import OwnedDevice

NETWORK_ID = 4082


def mac_of(host_address: str) -> str:
    """The MAC of a host's VXLAN device. It follows from the address, so nobody need announce it."""
    return (b"\x66" + hashlib.sha256(ip_address(host_address).packed).digest()[:5]).hex(":")


@dataclass(frozen=True, slots=True)
class Tunnel:
    local: str
    port: int
    mtu: int
    peers: frozenset[str]
    addresses: frozenset[str]
    """The device's own, from which this host reaches other hosts' workloads."""


class OwnedTunnel(OwnedDevice[Tunnel]):
    def __init__(self, network: Network) -> None:
        super().__init__(network, OVERLAY_DEVICE, f"the VXLAN device {OVERLAY_DEVICE}")
        self._installed: Tunnel | None = None

    def _set_up(self, desired: Tunnel) -> bool:
        link, remade = self._ensure_device(desired)
        changes = [
            remade,
            self._ensure_addresses(link.index, desired.addresses),
            self._ensure_peers(link.index, desired.peers),
        ]
        before, self._installed = self._installed, desired
        return any(changes) and before is desired

    def _on_removed(self) -> None:
        self._installed = None

    def _ensure_device(self, desired: Tunnel) -> tuple[Link, bool]:
        links, mac = self._network.links, mac_of(desired.local)
        vxlan = Vxlan(NETWORK_ID, desired.local, desired.port)
        link = links.find(OVERLAY_DEVICE)
        if link and (link.mac, link.vxlan) != (mac, vxlan):
            links.delete(link.index)
            link = None
        link = link or links.add_vxlan(OVERLAY_DEVICE, vxlan, mac=mac)
        if link.admin_up and link.mtu == desired.mtu:
            return link, False
        links.change(link.index, up=True, mtu=desired.mtu)
        return link, True

    def _ensure_addresses(self, index: int, desired: frozenset[str]) -> bool:
        addresses = self._network.addresses
        present = {
            address.ip: address.prefix_length
            for address in addresses.all()
            if address.index == index and not ip_address(address.ip).is_link_local
        }
        for ip in desired - present.keys():
            addresses.add(index, ip)
        for ip in present.keys() - desired:
            addresses.delete(index, f"{ip}/{present[ip]}")
        return desired != present.keys()

    def _ensure_peers(self, index: int, peers: frozenset[str]) -> bool:
        fdb = self._network.fdb
        present, desired = fdb.all(index), {mac_of(peer): peer for peer in peers}
        for mac, remote in present.items() - desired.items():
            fdb.delete(index, mac, remote)
        for mac, remote in desired.items() - present.items():
            fdb.replace(index, mac, remote)
        return present != desired
