"""Parses what people type, such as `shop/web shop/db tcp/5432`, into flows."""

import re
from collections import Counter
from dataclasses import replace
from functools import cached_property
from itertools import product

from ripstop.analysis.bitsets import members
from ripstop.analysis.traffic import Axis, Range
from ripstop.analysis.vocabulary import traffic_space
from ripstop.policy.backends import backends, find_service
from ripstop.policy.cluster import Cluster
from ripstop.policy.flow import End, Flow
from ripstop.policy.network import (
    ICMP_VERSIONS,
    MAX_PORT,
    PORT_PROTOCOLS,
    PROTOCOLS,
    Icmp,
    protocol_name,
    protocol_number,
)
from ripstop.policy.verdict import verdict

_RANGE = re.compile(r"([0-9]{1,9})(?: ?[-:] ?([0-9]{1,9}))?")
_ALL_PORTS = ("*", "all", "any")
_NO_PORT = ("", "-", "0", "any", "n/a")


def split_traffic(text: str) -> tuple[str, str]:
    """The protocol and the port of `tcp/80`, `80/tcp`, `80`, `icmp/8` or `protocol/47`."""
    first, rest = (*re.split("[/:]", text.strip(), maxsplit=1), "")[:2]
    if first.lower() == "protocol":
        return rest, ""
    if rest.lower() in PROTOCOLS:
        return rest, first
    return ("tcp", first) if first.isdigit() and not rest else (first, rest)


def spell_traffic(flow: Flow) -> str:
    name = protocol_name(flow.protocol)
    if flow.protocol in PORT_PROTOCOLS:
        return f"{name}/{flow.port}"
    if flow.icmp:
        return f"{name}/{flow.icmp.type}" + (f"/{flow.icmp.code}" if flow.icmp.code else "")
    return f"protocol/{name}" if name.isdigit() else name


class Questions:
    def __init__(self, cluster: Cluster, ip_version: int | None = None, via: str = "") -> None:
        self._cluster = cluster
        self._ip_version = ip_version
        self._via = via
        self._ends: dict[str, End] = {}

    def typed(self, source: str, destination: str, traffic: str, source_port: int | None) -> Flow:
        """A question as `explain` and the web page take it. Raises ValueError.

        Of a Service's backends or a StatefulSet's pods, it takes one that is reached, if any is.
        """
        flows = self.each_typed(source, destination, traffic, source_port)
        return max(flows, key=lambda flow: len(flows) > 1 and verdict(self._cluster, flow).allowed)

    def each_typed(
        self, source: str, destination: str, traffic: str, source_port: int | None
    ) -> list[Flow]:
        protocol, port = split_traffic(traffic)
        is_range = port.lower() in _ALL_PORTS or (_RANGE.fullmatch(port) and not port.isdigit())
        if is_range and protocol_number(protocol) in PORT_PROTOCOLS:
            raise ValueError(f"{port!r} is a range; ask about one port, or see `ripstop matrix`")
        flows = self.flows(source, destination, protocol, port)
        return [replace(flow, source_port=source_port or flow.source_port) for flow in flows]

    def flows(self, source: str, destination: str, protocol: str, port: str) -> list[Flow]:
        """One for each backend or pod, and each part of a range that a rule could treat apart.

        Raises ValueError.
        """
        senders, (service, targets) = self.ends(source), self.targets(destination, protocol, port)
        return [
            replace(flow, service=service)
            for sender, (receiver, at) in product(senders, targets)
            for flow in self._between((sender, receiver), protocol, at)
        ]

    def ends(self, name: str) -> list[End]:
        """Several for a StatefulSet whose pods the policies tell apart."""
        end = self._end(name)
        is_whole = end.name.lower() in (name.lower(), f"default/{name.lower()}")
        return self._cluster.directory.pods_of(end) if is_whole else [end]

    def targets(self, name: str, protocol: str, port: str) -> tuple[str, list[tuple[End, str]]]:
        """The Service that the name stands for, if any, and the ends and ports that are reached."""
        if not (service := find_service(self._cluster, name)):
            return "", [(end, port) for end in self.ends(name)]
        number = protocol_number(protocol)
        is_every = port.lower() in _ALL_PORTS and not (service.is_headless or service.alias)
        ports = [str(each.port) for each in service.ports if is_every and each.protocol == number]
        found = [
            end for at in ports or [port] for end in backends(self._cluster, service, number, at)
        ]
        return f"{service.key} {protocol_name(number)}/{port}", found

    def _between(self, ends: tuple[End, End], protocol: str, port: str) -> list[Flow]:
        source, destination = (end.name for end in ends)
        if ends[0].domain:
            raise ValueError(
                f"{source!r} is no workload, host or address in these manifests; "
                "a domain can only be the destination"
            )
        is_ours = any(end.entity or end.is_host for end in ends)
        via = self._end(self._via) if self._via else None
        if via and (is_ours or not via.is_host):
            raise ValueError(
                "--via takes a host, and is only for two addresses outside the cluster"
            )
        if not is_ours and not via:
            raise ValueError(
                f"neither {source} nor {destination} is a workload or host in these manifests, "
                "so no policy applies; check the addresses, or ask `explain --via host:NAME`"
            )
        number = protocol_number(protocol)
        flow = Flow(*ends, number, ip_version=self._family(ends, number), via=via)
        if number in ICMP_VERSIONS:
            return [
                replace(flow, icmp=parse_message(port) if port not in ("", "-") else flow.message)
            ]
        if number not in PORT_PROTOCOLS:
            if port.lower() not in _NO_PORT:
                raise ValueError(f"rules see no ports in protocol {protocol}; leave the port out")
            return [flow]
        first, last = port_range(port, flow)
        if first == last:
            return [replace(flow, port=first)]
        axis = self._ports
        inner = members(axis.cells([(first + 1, last)]))
        return [replace(flow, port=each) for each in (first, *(axis.edges[i] for i in inner))]

    def _end(self, name: str) -> End:
        if name not in self._ends:
            self._ends[name] = self._cluster.end(self._spellings.get(name.lower(), name))
        return self._ends[name]

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """A spreadsheet likes to capitalise. Names that differ only in case must be exact."""
        names = [*self._cluster.workloads, *self._cluster.hosts]
        names += [name.removeprefix("default/") for name in names if name.startswith("default/")]
        counts = Counter(map(str.lower, names))
        return {name.lower(): name for name in names if counts[name.lower()] == 1}

    @cached_property
    def _ports(self) -> Axis:
        return traffic_space([self._cluster]).ports

    def _family(self, ends: tuple[End, End], protocol: int) -> int:
        needs: list[tuple[str, int]] = [
            (f"{end.name} has only IPv{version}", version)
            for end in ends
            if len(versions := {address.version for address in end.addresses}) == 1
            for version in versions
        ]
        if version := ICMP_VERSIONS.get(protocol, 0):
            needs.append((f"{protocol_name(protocol)} belongs to IPv{version}", version))
        if self._ip_version:
            needs.append((f"IPv{self._ip_version} was asked for", self._ip_version))
        reasons = {version: reason for reason, version in needs}
        if len(reasons) > 1:
            raise ValueError(f"no such flow can exist: {reasons[4]}, and {reasons[6]}")
        return next(iter(reasons), 4)


def port_range(text: str, flow: Flow) -> Range:
    if text.lower() in _ALL_PORTS:
        return 1, MAX_PORT
    entity = flow.destination.entity
    for name, protocol, port in entity.ports if entity else ():
        if (name, protocol) == (text, flow.protocol):
            return port, port
    if match := _RANGE.fullmatch(text):
        first, last = int(match[1]), int(match[2] or match[1])
        if 1 <= first <= last <= MAX_PORT:
            return first, last
    fault = f"{text!r} is not a port" if text else f"{protocol_name(flow.protocol)} needs a port"
    raise ValueError(
        f"{fault}; write a number from 1 to {MAX_PORT}, "
        f"or a name that {flow.destination.name} declares"
    )


def parse_message(text: str) -> Icmp:
    match = re.fullmatch(r"([0-9]{1,3})(?:[/:]([0-9]{1,3}))?", text)
    if not match or max(numbers := [int(part) for part in match.groups("0")]) > 255:
        raise ValueError(f"{text!r} is not an ICMP message; write TYPE or TYPE/CODE, from 0 to 255")
    return Icmp(*numbers)
