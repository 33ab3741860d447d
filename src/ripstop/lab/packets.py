"""Makes the packets that have no ordinary socket, and tells which probe a packet belongs to."""

import struct
from typing import NamedTuple

from ripstop.lab.probes import Probe
from ripstop.policy.network import ICMP, ICMP_VERSIONS, ICMPV6, SCTP, TCP, UDP, UDPLITE, Icmp

ECHO_REQUESTS = {ICMP: Icmp(8), ICMPV6: Icmp(128)}

_WITH_PORTS = (TCP, UDP, SCTP, UDPLITE)
# Connection tracking calls every other type invalid unless it answers something.
_ICMP_REQUESTS = {ICMP: (8, 13, 15, 17), ICMPV6: (128, 139)}
_DCCP, _RAW = 33, 255
_IPV6_EXTENSIONS = (0, 43, 44, 51, 59, 60)
_IPV6_HEADER_SIZE = 40


class FlowKey(NamedTuple):
    """What tells one direction of a flow from all others."""

    source: bytes
    destination: bytes
    protocol: int
    selector: bytes
    """Both ports, or ICMP's type and code, or nothing."""

    def reversed(self) -> "FlowKey":
        ports = self.selector[2:] + self.selector[:2]
        return FlowKey(self.destination, self.source, self.protocol, ports)


def flow_key(probe: Probe) -> FlowKey:
    ends = (probe.source.address.packed, probe.destination.address.packed)
    if probe.protocol in ICMP_VERSIONS:
        return FlowKey(*ends, probe.protocol, _icmp_header(probe))
    ports = _ports(probe) if probe.protocol in _WITH_PORTS else b""
    return FlowKey(*ends, probe.protocol, ports)


def packet_key(packet: bytes) -> FlowKey:
    """The flow key of a whole IP packet."""
    if packet[0] >> 4 == 4:
        return payload_key(packet[12:16], packet[16:20], packet[9], ipv4_payload(packet))
    return payload_key(packet[8:24], packet[24:40], packet[6], packet[_IPV6_HEADER_SIZE:])


def payload_key(source: bytes, destination: bytes, protocol: int, payload: bytes) -> FlowKey:
    length = 4 if protocol in _WITH_PORTS else 2 if protocol in ICMP_VERSIONS else 0
    return FlowKey(source, destination, protocol, payload[:length])


def ipv4_payload(packet: bytes) -> bytes:
    return packet[(packet[0] & 0xF) * 4 :]


def why_unsendable(probe: Probe) -> str | None:
    protocol, version = probe.protocol, probe.source.address.version
    if ICMP_VERSIONS.get(protocol, version) != version:
        return f"this kind of ICMP is not for IPv{version}"
    if probe.icmp and probe.icmp.type not in _ICMP_REQUESTS.get(protocol, ()):
        return f"ICMP {probe.icmp} is no request, and cannot start a flow"
    if protocol in (TCP, UDP, SCTP) and not (probe.port and probe.source_port):
        return "port 0 cannot be used"
    if protocol == TCP and (probe.source, probe.source_port) == (probe.destination, probe.port):
        # Connection tracking would take the repeated first packet for the answer to itself.
        return f"a connection from port {probe.port} to that very port is no ordinary flow"
    if protocol in (_DCCP, _RAW) or (version == 6 and protocol in _IPV6_EXTENSIONS):
        return f"the lab cannot make packets of protocol {protocol}"
    return None


def first_packet(probe: Probe) -> bytes:
    """What follows the IP header. Connection tracking must find it valid, checksum included."""
    if probe.protocol == SCTP:
        return _sctp_init(probe)
    if probe.protocol == UDPLITE:
        return _with_checksum(probe, _ports(probe) + bytes(4), offset=6)
    if probe.protocol in ICMP_VERSIONS:
        return _with_checksum(probe, _icmp_header(probe) + bytes(18), offset=2)
    return bytes(16)


def _ports(probe: Probe) -> bytes:
    # A flow of UDP-Lite may name no port, since rules cannot.
    return struct.pack("!HH", probe.source_port, probe.port or probe.source_port)


def _icmp_header(probe: Probe) -> bytes:
    icmp = probe.icmp or ECHO_REQUESTS[probe.protocol]
    return bytes([icmp.type, icmp.code or 0])


def _sctp_init(probe: Probe) -> bytes:
    header = _ports(probe) + bytes(4)
    # Type, flags, length, initiate tag, window, streams out and in, first sequence number.
    chunk = struct.pack("!BBHIIHHI", 1, 0, 20, 1, 65535, 1, 1, 1)
    return header + crc32c(header + bytes(4) + chunk).to_bytes(4, "little") + chunk


def crc32c(data: bytes) -> int:
    value = 0xFFFFFFFF
    for byte in data:
        value ^= byte
        for _ in range(8):
            value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
    return value ^ 0xFFFFFFFF


def _with_checksum(probe: Probe, payload: bytes, offset: int) -> bytes:
    covered = payload
    if probe.protocol != ICMP:
        covered += probe.source.address.packed + probe.destination.address.packed
        covered += struct.pack("!HH", probe.protocol, len(payload))
    # A ones' complement sum of 16-bit words is the whole number modulo 65535.
    checksum = 0xFFFF - int.from_bytes(covered) % 0xFFFF
    return payload[:offset] + checksum.to_bytes(2) + payload[offset + 2 :]
