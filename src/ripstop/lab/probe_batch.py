"""Probes that are in flight together: their sockets, and what has been seen of them."""

import os
import selectors
import socket
import struct
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from ipaddress import ip_address

from ripstop.lab import packets
from ripstop.lab.drop_tracer import PROBE_DSCP, DropTracer
from ripstop.lab.packets import FlowKey, flow_key
from ripstop.lab.probes import NetnsAddress, Observation, Outcome, Probe
from ripstop.policy.network import TCP, UDP

_REQUEST, _REPLY = b"question", b"answer"
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
# A packet that another CPU is carrying through a hook looks dropped for some microseconds.
_SETTLING_TIME = 0.02


def open_socket(place: NetnsAddress, kind: int, port: int = 0, protocol: int = 0) -> socket.socket:
    """A socket bound to the place. It can be used from any namespace."""
    family = socket.AF_INET if place.address.version == 4 else socket.AF_INET6
    with place.namespace.entered():
        opened = socket.socket(family, kind, protocol)
    try:
        if kind == socket.SOCK_STREAM:
            opened.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        opened.bind((str(place.address), port))
    except OSError:
        opened.close()
        raise
    return opened


class ProbeBatch(ExitStack):
    """TCP and UDP are allowed once answered by a real listener; the rest once they arrive."""

    def __init__(self, tracers: Sequence[DropTracer]) -> None:
        super().__init__()
        self._selector = self.enter_context(selectors.DefaultSelector())
        self._shared: dict[tuple[NetnsAddress, int, int], socket.socket] = {}
        self._succeeded: set[FlowKey] = set()
        self._refusals: dict[FlowKey, str] = {}
        self._inside: defaultdict[FlowKey, Counter[tuple[str, str]]] = defaultdict(Counter)
        self._before_dnat: dict[FlowKey, FlowKey] = {}
        for tracer in tracers:
            self._selector.register(tracer, selectors.EVENT_READ, self._event_handler(tracer))

    def fire(self, probes: Sequence[Probe], timeout: float) -> list[Observation]:
        self._poll(0)
        self._inside.clear()
        for probe in probes:
            if probe.published:
                sent, delivered = flow_key(probe), flow_key(probe.delivered())
                self._before_dnat |= {delivered: sent, delivered.reversed(): sent.reversed()}
            self._send(probe)
            self._poll(0)
        keys = [flow_key(probe) for probe in probes]
        deadline = time.monotonic() + timeout
        while True:
            settled = self._succeeded.issuperset(keys) or not self._poll(_SETTLING_TIME)
            observations = [self._observe(key) for key in keys]
            accounted_for = all(seen.outcome != Outcome.LOST for seen in observations)
            if (settled and accounted_for) or time.monotonic() > deadline:
                return observations

    def _poll(self, timeout: float) -> bool:
        """Handles all that has happened. False if nothing did within the timeout."""
        ready = self._selector.select(timeout)
        happened = bool(ready)
        while ready:
            for key, _ in ready:
                key.data()
            ready = self._selector.select(0)
        return happened

    def _observe(self, key: FlowKey) -> Observation:
        if key in self._succeeded:
            return Observation(Outcome.ALLOWED)
        if where := self._dropped_at(key):
            return Observation(Outcome.DENIED, f"dropped {where}")
        is_answered = key.protocol in (TCP, UDP)
        if is_answered and (where := self._dropped_at(key.reversed())):
            outcome = Outcome.DENIED if key.protocol == TCP else Outcome.ALLOWED
            detail = f"it arrived, but the answer was dropped {where}"
            return Observation(outcome, detail, answer_dropped=True)
        hosts = ", ".join(sorted({host for host, _ in self._inside[key]})) or "no host"
        reason = self._refusals.get(key, "no answer")
        return Observation(
            Outcome.LOST, f"{reason}, though no firewall dropped it; seen on {hosts}"
        )

    def _dropped_at(self, key: FlowKey) -> str | None:
        for (host, hook), count in self._inside[key].items():
            if count > 0:
                return f"on {host}, at the {hook} hook"
        return None

    def _event_handler(self, tracer: DropTracer) -> Callable[[], None]:
        def note() -> None:
            for key, host, hook, entering in tracer.events():
                self._inside[self._before_dnat.get(key, key)][host, hook] += 1 if entering else -1

        return note

    def _send(self, probe: Probe) -> None:
        target = str(probe.destination.address)
        try:
            if probe.published:
                self._socket(probe.published[0], probe.protocol, probe.published[1])
            if probe.protocol == TCP:
                self._socket(probe.destination, TCP, probe.port)
                self._connect(probe)
            elif probe.protocol == UDP:
                self._socket(probe.destination, UDP, probe.port)
                sender = self._socket(probe.source, UDP, probe.source_port)
                sender.sendto(_REQUEST, (target, probe.port))
            else:
                self._socket(probe.destination, probe.protocol)
                sender = self._socket(probe.source, probe.protocol)
                sender.sendto(packets.first_packet(probe), (target, 0))
        except OSError as error:
            self._refusals[flow_key(probe)] = str(error.strerror)

    def _connect(self, probe: Probe) -> None:
        client = self._open(probe.source, socket.SOCK_STREAM, probe.source_port)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        with suppress(BlockingIOError):
            client.connect((str(probe.destination.address), probe.port))

        def finish() -> None:
            self._selector.unregister(client)
            if code := client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                self._refusals[flow_key(probe)] = os.strerror(code)
            else:
                self._succeeded.add(flow_key(probe))

        self._selector.register(client, selectors.EVENT_WRITE, finish)

    def _socket(self, place: NetnsAddress, protocol: int, port: int = 0) -> socket.socket:
        """The one socket that listens there. Except for TCP it also sends from there."""
        port = port if protocol in (TCP, UDP) else 0
        if found := self._shared.get((place, protocol, port)):
            return found
        if protocol == TCP:
            opened = self._open(place, socket.SOCK_STREAM, port)
            opened.listen(socket.SOMAXCONN)
        elif protocol == UDP:
            opened = self._open(place, socket.SOCK_DGRAM, port)
            self._on_datagram(opened, lambda *got: self._take_udp(opened, place, port, *got))
        else:
            opened = self._open(place, socket.SOCK_RAW, protocol=protocol)
            self._on_datagram(opened, lambda *got: self._take_raw(place, protocol, *got))
        self._shared[place, protocol, port] = opened
        return opened

    def _open(
        self, place: NetnsAddress, kind: int, port: int = 0, protocol: int = 0
    ) -> socket.socket:
        opened = self.enter_context(open_socket(place, kind, port, protocol))
        opened.setblocking(False)
        if place.address.version == 4:
            opened.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, PROBE_DSCP << 2)
        else:
            opened.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_TCLASS, PROBE_DSCP << 2)
        return opened

    def _on_datagram(self, opened: socket.socket, take: Callable[[bytes, str, int], None]) -> None:
        def receive() -> None:
            # An answer that this host's own firewall drops is an error here; the tracer saw it.
            with suppress(OSError):
                data, sender = opened.recvfrom(256)
                take(data, sender[0], sender[1])

        self._selector.register(opened, selectors.EVENT_READ, receive)

    def _take_udp(
        self,
        opened: socket.socket,
        place: NetnsAddress,
        port: int,
        data: bytes,
        peer: str,
        peer_port: int,
    ) -> None:
        if data == _REQUEST:
            opened.sendto(_REPLY, (peer, peer_port))
        elif data == _REPLY:
            ports = struct.pack("!HH", port, peer_port)
            ends = (place.address.packed, ip_address(peer).packed)
            self._succeeded.add(FlowKey(*ends, UDP, ports))

    def _take_raw(self, place: NetnsAddress, protocol: int, data: bytes, peer: str, _: int) -> None:
        payload = packets.ipv4_payload(data) if place.address.version == 4 else data
        ends = (ip_address(peer).packed, place.address.packed)
        key = packets.payload_key(*ends, protocol, payload)
        self._succeeded.add(self._before_dnat.get(key, key))
