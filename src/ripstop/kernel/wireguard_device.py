"""The WireGuard device that we want, and the work of making the kernel agree.

A device has one key, and an address belongs to one peer. So during a rotation each other host is
two peers, and its addresses move to the new one when that has made a handshake. Two hosts thus
find each other in whichever order they change keys, and need no controller for it.
"""

import time
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field

from ripstop.host.addresses import Cidr
from ripstop.host.encryption import WIREGUARD_DEVICE, WIREGUARD_PORT
from ripstop.kernel import wireguard
from ripstop.kernel.links import Link
from ripstop.kernel.network import Network
from ripstop.kernel.owned import OwnedDevice
from ripstop.kernel.route_rules import RouteRule
from ripstop.kernel.routes import Route
from ripstop.kernel.wireguard import DeviceState, Endpoint, PeerState

KEEPALIVE_SECONDS = 25
"""Keeps a NAT's mapping open, and shows that an idle tunnel works."""
SILENT_SECONDS = 180
"""A peer that is there makes a handshake every two minutes."""
_SECONDS_PER_ENDPOINT = 8
"""The kernel tries a handshake every five."""
_LOOPBACK_INDEX, _PASSING_ADDRESS = 1, "fe80::82"


@dataclass(frozen=True, slots=True)
class Peer:
    keys: tuple[bytes, ...]
    """Oldest first."""
    allowed: frozenset[Cidr]
    addresses: tuple[str, ...]
    """Where to look for it until it is heard. From then on the kernel follows its packets."""


@dataclass(frozen=True, slots=True)
class Device:
    private_key: bytes = field(repr=False)
    peers: Mapping[str, Peer]
    address: str = ""
    """The host's own in IPv4, which masquerading takes from the interface that a packet leaves."""
    has_newest_key: bool = True
    """If not, the others' newest keys are only listened for."""


class OwnedWireguard(OwnedDevice[Device]):
    """`create` comes before `set_desired`."""

    def __init__(self, network: Network) -> None:
        description = f"the WireGuard device {WIREGUARD_DEVICE} on udp/{WIREGUARD_PORT}"
        super().__init__(network, WIREGUARD_DEVICE, description)
        self._index = 0
        self._heard: dict[bytes, tuple[int, float]] = {}
        """By key: the bytes received, and when they last grew."""
        self._was_removed = False
        self.unreached: list[str] = []
        """The peers with which there is no session."""
        self.heard_at: dict[str, str] = {}
        """For the others, the address that their packets come from."""
        self.awaits_new_keys = False

    def create(self, mtu: int) -> Link:
        """Raises OSError. With no peers it passes nothing, so it may come before its rules."""
        links = self._network.links
        link = links.find(WIREGUARD_DEVICE) or wireguard.add_device(links, WIREGUARD_DEVICE)
        if not link.admin_up or link.mtu != mtu:
            links.change(link.index, up=True, mtu=mtu)
        if link.index != self._index:
            self._was_removed = self._desired is not None
            self._index, self._is_dirty = link.index, True
        return link

    def _set_up(self, desired: Device) -> bool:
        self._ensure_address(desired.address)
        with closing(wireguard.Wireguard(self._index)) as device:
            self._configure(device, desired)
        was_removed, self._was_removed = self._was_removed, False
        return was_removed

    def _on_removed(self) -> None:
        self._index, self._heard = 0, {}
        self.unreached, self.heard_at, self.awaits_new_keys = [], {}, False

    def reroute_sockets(self, routes: Iterable[Route], rules: Iterable[RouteRule]) -> None:
        """After these were written. An IPv6 socket keeps its route until that one's table changes.

        Deleting an address is what makes every socket look again.
        """
        if not self._desired:
            return
        is_routed = any(each.index == self._index and ":" in each.destination for each in routes)
        if is_routed or any(":" in each.source for each in rules):
            with suppress(PermissionError):  # IPv6 is off.
                self._network.addresses.add(_LOOPBACK_INDEX, _PASSING_ADDRESS)
                self._network.addresses.delete(_LOOPBACK_INDEX, _PASSING_ADDRESS)

    def _ensure_address(self, wanted: str) -> None:
        addresses = self._network.addresses
        present = {each.ip: each.prefix_length for each in addresses.borrowed()}
        if wanted and wanted not in present:
            addresses.add(self._index, wanted)
        for ip in present.keys() - {wanted}:
            addresses.delete(self._index, f"{ip}/{present[ip]}")

    def _configure(self, device: wireguard.Wireguard, desired: Device) -> None:
        state = device.read()
        self._note_heard(state)
        if state.port != WIREGUARD_PORT:
            device.set_port(WIREGUARD_PORT)
        if is_rekeyed := state.private_key != wireguard.clamped(desired.private_key):
            device.set_key(desired.private_key)
        allowed: dict[bytes, frozenset[Cidr]] = {}
        self.unreached, self.heard_at, self.awaits_new_keys = [], {}, False
        for name, peer in sorted(desired.peers.items()):
            found = {key: state.peers.get(key, PeerState()) for key in peer.keys}
            in_use = next((k for k in reversed(found) if found[k].has_handshake), peer.keys[0])
            if not (found[in_use].has_handshake and self._is_heard(in_use)):
                self.unreached.append(name)
            elif endpoint := found[in_use].endpoint:
                self.heard_at[name] = endpoint.address
            self.awaits_new_keys |= desired.has_newest_key and in_use != peer.keys[-1]
            for key, was in found.items():
                allowed[key] = peer.allowed if key == in_use else frozenset()
                if key not in state.peers or not allowed[key] <= was.allowed:
                    device.allow(key, allowed[key] - was.allowed)
                if key == in_use or desired.has_newest_key:
                    self._call(device, key, was, self._endpoint(peer, key, found), is_rekeyed)
        # Last, so that an address which moves between peers is never nobody's.
        everybodys = frozenset[Cidr]().union(*allowed.values())
        for key, was in state.peers.items():
            if key not in allowed:
                device.remove_peer(key)
            elif not was.allowed <= everybodys:
                device.allow(key, allowed[key], replace=True)

    def _endpoint(self, peer: Peer, key: bytes, found: dict[bytes, PeerState]) -> Endpoint | None:
        for each in (key, *found):
            if self._is_heard(each):
                return found[each].endpoint
        if not peer.addresses:
            return None
        turn = int(time.monotonic() / _SECONDS_PER_ENDPOINT) if found[key].endpoint else 0
        return Endpoint(peer.addresses[turn % len(peer.addresses)], WIREGUARD_PORT)

    def _call(
        self,
        device: wireguard.Wireguard,
        key: bytes,
        was: PeerState,
        endpoint: Endpoint | None,
        is_rekeyed: bool,
    ) -> None:
        is_moved = endpoint != was.endpoint
        if endpoint and is_moved:
            device.set_endpoint(key, endpoint)
        if is_rekeyed or is_moved or was.keepalive != KEEPALIVE_SECONDS:
            device.set_keepalive(key, 0)
            device.set_keepalive(key, KEEPALIVE_SECONDS)

    def _note_heard(self, state: DeviceState) -> None:
        """The kernel dates a handshake by the time of day, which may have been set since."""
        now, before = time.monotonic(), self._heard
        self._heard = {
            key: before[key] if before.get(key, (0,))[0] == peer.received else (peer.received, now)
            for key, peer in state.peers.items()
            if peer.received
        }

    def _is_heard(self, key: bytes) -> bool:
        return key in self._heard and time.monotonic() - self._heard[key][1] < SILENT_SECONDS
