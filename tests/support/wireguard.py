"""A stand-in for the kernel's WireGuard, which the machines that run CI lack.

The device is one end of a veth pair. It keeps what it is told, and encrypts nothing.
"""

import copy
import errno
import os

from ripstop.kernel import wireguard
from ripstop.kernel.wireguard import DeviceState, PeerState
from ripstop.messages import dataplane_pb2 as pb
from ripstop.messages.encryption import SETTING
from tests.support.host import run

FAR_END = "tunnel"
_MAC = "02:00:00:00:00:01"


def phase(sends, *also, step=1, **more):
    message = pb.EncryptionPhase(step=step, sends=sends, accepts=[sends, *also], **more)
    return pb.ToDataplane(host_update=pb.HostUpdate(hostname=SETTING, encryption=message))


def member(name, *addresses, keys=None, **more):
    published = [pb.PublicKey(generation=each, key=key) for each, key in (keys or {}).items()]
    host = pb.WireguardHost(announced_addrs=addresses, keys=published, **more)
    return pb.ToDataplane(host_update=pb.HostUpdate(hostname=SETTING + name, wireguard=host))


def without_module(monkeypatch):
    def refuse(*_):
        raise OSError(errno.EOPNOTSUPP, os.strerror(errno.EOPNOTSUPP))

    monkeypatch.setattr("ripstop.kernel.links.Links.add_plain", refuse)


class StandIn:
    """`far` gets the other end of the device."""

    def __init__(self, monkeypatch, far):
        self.state, self._far = DeviceState(), far
        monkeypatch.setattr(wireguard, "add_device", self._add_device)
        monkeypatch.setattr(wireguard, "Wireguard", lambda _: self)

    def _add_device(self, links, name):
        self.state = DeviceState()
        links.add_veth(name, FAR_END, peer_namespace=self._far.namespace, mac=_MAC, peer_mac=_MAC)
        # Without ARP, each end sends to its own MAC, which is the other's too.
        run(f"ip link set {name} arp off up")
        self._far.run(f"ip link set {FAR_END} arp off up; ip link show {FAR_END}")
        return links.get(name)

    def hear(self, key, endpoint=None):
        peer = self.state.peers[key]
        peer.has_handshake, peer.received = True, peer.received + 100
        peer.endpoint = endpoint or peer.endpoint

    def allowed(self, key):
        return set(map(str, self.state.peers[key].allowed))

    def read(self):
        return copy.deepcopy(self.state)

    def set_key(self, private_key):
        self.state.private_key = wireguard.clamped(private_key)

    def set_port(self, port):
        self.state.port = port

    def set_endpoint(self, key, endpoint):
        self.state.peers[key].endpoint = endpoint

    def set_keepalive(self, key, seconds):
        self.state.peers[key].keepalive = seconds

    def allow(self, key, nets, *, replace=False):
        for peer in self.state.peers.values():
            peer.allowed -= set(nets)
        peer = self.state.peers.setdefault(key, PeerState())
        peer.allowed = set(nets) | (set() if replace else peer.allowed)

    def remove_peer(self, key):
        del self.state.peers[key]

    def close(self):
        pass
