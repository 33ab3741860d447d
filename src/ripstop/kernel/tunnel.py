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


class OwnedTunnel:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._desired: Tunnel | None = None
        self._is_dirty = True
        self._was_in_sync = False

    def set_desired(self, tunnel: Tunnel | None) -> None:
        if tunnel != self._desired:
            self._desired, self._is_dirty, self._was_in_sync = tunnel, True, False

    def check(self) -> None:
        self._is_dirty |= self._desired is not None

    def withdraw(self) -> list[Failure]:
        """Before the firewall lets go of the port."""
        if self._desired or not self._is_dirty:
            return []
        try:
            self._network.links.delete_if_present(OVERLAY_DEVICE)
        except OSError as error:
            return [Failure(0, f"cannot remove {OVERLAY_DEVICE}", error)]
        self._is_dirty = False
        return []

    def install(self, repairs: list[str]) -> list[Failure]:
        """After the firewall has closed the port to all but our hosts."""
        if not self._desired or not self._is_dirty:
            return []
        try:
            link, remade = self._ensure_device(self._desired)
            changes = [
                remade,
                self._ensure_addresses(link.index, self._desired.addresses),
                self._ensure_peers(link.index, self._desired.peers),
            ]
        except OSError as error:
            return [Failure(0, f"cannot set up the VXLAN device {OVERLAY_DEVICE}", error)]
        if any(changes) and self._was_in_sync:
            repairs.append(f"put back the VXLAN device {OVERLAY_DEVICE}")
        self._is_dirty, self._was_in_sync = False, True
        return []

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
