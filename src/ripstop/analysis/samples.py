"""Expectations that pin a matrix down: for each pair, the ports at the edges of its ranges."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ripstop.analysis.addresses import is_routable
from ripstop.analysis.bitsets import members
from ripstop.analysis.matrix import Matrix, is_pair
from ripstop.analysis.traffic import Traffic
from ripstop.policy.flow import EPHEMERAL_PORT, End, Flow
from ripstop.policy.network import MAX_PORT, PORT_PROTOCOLS, TCP, UDP

_USUAL_PORTS = {(TCP, 80), (UDP, 53)}
_MAX_SERVED_PORTS = 4


class Sample(NamedTuple):
    source: str
    destination: str
    protocol: int
    port: int
    allowed: bool


def samples(matrix: Matrix) -> Iterator[Sample]:
    classes = matrix.partition.classes
    served = _served_ports(matrix)
    ends = sorted(
        ((end, index) for index in range(len(classes)) for end in _representatives(matrix, index)),
        key=lambda item: (bool(classes[item[1]].outside), item[0].name),
    )
    targets = [item for item in ends if classes[item[1]].is_destination]
    inside = [item for item in targets if not (classes[item[1]].outside or item[0].domain)]
    for source, row in (item for item in ends if classes[item[1]].is_source):
        sent = {
            column: each for each, found in matrix.rows[row].items() for column in members(found)
        }
        for destination, column in inside if classes[row].outside else targets:
            if not is_pair(source, destination):
                continue
            traffic = sent.get(column)
            ports = sorted(_boundary_ports(traffic) | served[column] | _USUAL_PORTS)
            common = [v for v in classes[row].versions[0] if v in classes[column].versions[0]]
            differs = traffic and any(span.ip_version for span in traffic.spans)
            for version in common if differs else common[:1]:
                for names in _names(source, destination, version):
                    for protocol, port in ports:
                        packet = version, protocol, port, EPHEMERAL_PORT
                        allowed = traffic is not None and traffic.includes(*packet)
                        yield Sample(*names, protocol, port, allowed)


def _representatives(matrix: Matrix, index: int) -> tuple[End, ...]:
    eq_class = matrix.partition.classes[index]
    example = eq_class.examples[0]
    if eq_class.outside and example and is_routable(example.addresses[0]):
        return (example,)
    return eq_class.ends[0]


def _names(source: End, destination: End, version: int) -> Iterator[tuple[str, str]]:
    """The ends by name for their default family, and by address for the other one."""
    if Flow(source, destination, TCP).version == version:
        yield source.name, destination.name
    elif (first := source.address(version)) and (second := destination.address(version)):
        yield str(first), str(second)


def _boundary_ports(traffic: Traffic | None) -> set[tuple[int, int]]:
    return {
        (span.protocol, port)
        for span in (traffic.spans if traffic else ())
        if span.protocol is not None and span.protocol in PORT_PROTOCOLS
        for first, last in span.values
        if (first, last) != (1, MAX_PORT)
        for port in (first - 1, first, last, last + 1)
        if 1 <= port <= MAX_PORT
    }


def _served_ports(matrix: Matrix) -> dict[int, set[tuple[int, int]]]:
    """Ports that are open to somebody are the ones worth proving closed to the others."""
    targets: dict[tuple[int, int], int] = defaultdict(int)
    for row in matrix.rows:
        for traffic, destinations in row.items():
            for span in traffic.spans:
                if span.protocol is not None and span.protocol in PORT_PROTOCOLS:
                    for first in (first for first, _ in span.values if first > 1):
                        targets[span.protocol, first] |= destinations
    served: dict[int, set[tuple[int, int]]] = defaultdict(set)
    full = 0
    for port in sorted(targets):
        for index in members(targets[port] & ~full):
            served[index].add(port)
            full |= (len(served[index]) == _MAX_SERVED_PORTS) << index
    return served
