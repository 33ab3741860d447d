"""Exact sets of traffic: families, protocols, ports and ICMP messages.

A `TrafficSpace` cuts each dimension at every boundary that some rule names. No rule can tell two
packets in one cell apart, so a cell is one bit, a set of traffic is an integer (a mask), and union
and difference are bit operations. A mask has a meaning only in the space that made it, and a range
given to a space must be one that it was cut at.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from ripstop.analysis.bitsets import between, runs, union
from ripstop.policy.network import (
    ICMP_VERSIONS,
    MAX_PORT,
    PORT_PROTOCOLS,
    Icmp,
    protocol_name,
)

Range = tuple[int, int]
"""Both ends are included."""
Ranges = tuple[Range, ...]

VERSIONS = (4, 6)
_PORTS = (1, MAX_PORT)
_BYTES = (0, 255)
_DETAILED = (*PORT_PROTOCOLS, *ICMP_VERSIONS)


def spell(ranges: Ranges) -> str:
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges)


@dataclass(frozen=True, slots=True)
class Span:
    """Some of one protocol's traffic or, with no protocol, all that of some other protocols."""

    protocol: int | None
    values: Ranges
    """Destination ports, ICMP types, or the numbers of those other protocols."""
    only: Ranges | None = None
    """Source ports or ICMP codes, unless any will do."""
    ip_version: int | None = None
    """None for every family that both ends have."""

    def __str__(self) -> str:
        name = "protocol" if self.protocol is None else protocol_name(self.protocol)
        is_whole = self.values == (_PORTS if self.protocol in PORT_PROTOCOLS else _BYTES,)
        text = name if is_whole else f"{name}/{spell(self.values)}"
        if self.only:
            text += f"({'from' if self.protocol in PORT_PROTOCOLS else 'code'} {spell(self.only)})"
        return text


@dataclass(frozen=True, slots=True)
class Traffic:
    """A set of traffic that is not empty, in words and in detail."""

    text: str
    spans: tuple[Span, ...] = field(compare=False)

    def __str__(self) -> str:
        return self.text

    def includes(self, ip_version: int, protocol: int, value: int = 0, only: int = 0) -> bool:
        """`value` is the port or the ICMP type, and `only` the source port or the ICMP code."""
        wanted, value = (protocol, value) if protocol in _DETAILED else (None, protocol)
        return any(
            span.protocol == wanted
            and span.ip_version in (None, ip_version)
            and _holds(span.values, value)
            and (span.only is None or _holds(span.only, only))
            for span in self.spans
        )


def _holds(ranges: Ranges, value: int) -> bool:
    return any(first <= value <= last for first, last in ranges)


class Axis:
    """A range of numbers, cut into cells so that each of some ranges is made of whole cells."""

    def __init__(self, whole: Range, ranges: Iterable[Range]) -> None:
        low, high = whole
        cuts = {edge for first, last in ranges for edge in (first, last + 1) if low < edge <= high}
        self.edges = [low, *sorted(cuts), high + 1]
        self.size = len(self.edges) - 1
        self.everything = between(0, self.size)

    def cell_of(self, value: int) -> int:
        return bisect_right(self.edges, value) - 1

    def cells(self, ranges: Iterable[Range]) -> int:
        edges = self.edges
        return union(
            between(bisect_left(edges, first), bisect_left(edges, last + 1))
            for first, last in ranges
        )

    def ranges(self, cells: int) -> Ranges:
        return tuple((self.edges[first], self.edges[stop] - 1) for first, stop in runs(cells))


class _Grid:
    """One protocol's bits: a row of `values` for each cell of `only`."""

    def __init__(self, protocol: int | None, values: Axis, only: Axis, offset: int) -> None:
        self.protocol, self.values, self.only = protocol, values, only
        self.rows = [offset + row * values.size for row in range(only.size)]
        self.stop = offset + only.size * values.size
        self.everything = between(offset, self.stop)

    def mask(self, values: int, only: int = -1) -> int:
        return union(values << start for row, start in enumerate(self.rows) if only >> row & 1)

    def spans(self, mask: int) -> Iterator[Span]:
        if not mask & self.everything:
            return
        values_by_rows = {0: self.values.everything}
        for row, start in enumerate(self.rows):
            present = mask >> start
            values_by_rows = {
                rows | bit: part
                for rows, values in values_by_rows.items()
                for bit, part in ((1 << row, values & present), (0, values & ~present))
                if part
            }
        for rows, values in values_by_rows.items():
            if rows:
                only = None if rows == self.only.everything else self.only.ranges(rows)
                yield Span(self.protocol, self.values.ranges(values), only)


class TrafficSpace:
    """A mask holds the cells of IPv4, and above them those of IPv6.

    The methods that take no family give the cells in IPv4's place; `over` moves them.
    """

    def __init__(
        self,
        ports: Iterable[Range] = (),
        source_ports: Iterable[Range] = (),
        messages: Iterable[Icmp] = (),
        protocols: Iterable[int] = (),
    ) -> None:
        self.ports, self.source_ports = Axis(_PORTS, ports), Axis(_PORTS, source_ports)
        messages = set(messages)
        types = Axis(_BYTES, ((type_, type_) for type_, _ in messages))
        codes = Axis(_BYTES, ((code, code) for _, code in messages if code is not None))
        numbers = Axis((1, 255), ((number, number) for number in (*protocols, *_DETAILED)))
        layout: list[tuple[int | None, Axis, Axis]] = [
            *((protocol, self.ports, self.source_ports) for protocol in PORT_PROTOCOLS),
            *((protocol, types, codes) for protocol in ICMP_VERSIONS),
            (None, numbers, Axis((0, 0), ())),
        ]
        self._grids: dict[int | None, _Grid] = {}
        self._width = 0
        for protocol, values, only in layout:
            grid = self._grids[protocol] = _Grid(protocol, values, only, self._width)
            self._width = grid.stop
        others = self._grids[None]
        detailed = others.mask(numbers.cells((number, number) for number in _DETAILED))
        self.any_protocol = between(0, self._width) & ~detailed
        self._own_icmp = {
            version: self._grids[protocol].everything for protocol, version in ICMP_VERSIONS.items()
        }
        self._shared = self.any_protocol & ~union(self._own_icmp.values())
        self.everything = self.over(VERSIONS, self.any_protocol)
        self._described: dict[tuple[int, tuple[int, ...]], Traffic] = {}

    def over(self, versions: Iterable[int], cells: int) -> int:
        """The mask of these cells in these families. Each family has only its own ICMP."""
        return union(
            (cells & (self._shared | self._own_icmp[version])) << self._shift(version)
            for version in versions
        )

    def protocol(self, number: int) -> int:
        if number in _DETAILED:
            return self._grids[number].everything
        others = self._grids[None]
        return others.mask(others.values.cells([(number, number)]))

    def to_ports(self, protocol: int, ranges: Iterable[Range]) -> int:
        return self._grids[protocol].mask(self.ports.cells(ranges))

    def from_ports(self, protocol: int, ranges: Iterable[Range]) -> int:
        return self._grids[protocol].mask(self.ports.everything, self.source_ports.cells(ranges))

    def message(self, icmp: Icmp) -> int:
        type_, code = icmp
        return union(
            grid.mask(
                grid.values.cells([(type_, type_)]),
                -1 if code is None else grid.only.cells([(code, code)]),
            )
            for grid in (self._grids[protocol] for protocol in ICMP_VERSIONS)
        )

    def describe(self, mask: int, versions: tuple[int, ...] = VERSIONS) -> Traffic:
        """For two ends that have these families in common. The mask must not be empty."""
        found = self._described.get((mask, versions))
        if found is None:
            found = self._described[mask, versions] = self._describe(mask, versions)
        return found

    def _shift(self, version: int) -> int:
        return 0 if version == 4 else self._width

    def _describe(self, mask: int, versions: tuple[int, ...]) -> Traffic:
        cells = {version: mask >> self._shift(version) & self.any_protocol for version in versions}
        if len({part & self._shared for part in cells.values()}) == 1:
            return self._traffic(union(cells.values()), versions)
        parts = {each: self._traffic(part, (each,)) for each, part in cells.items() if part}
        return Traffic(
            "; ".join(f"{part} over IPv{version}" for version, part in parts.items()),
            tuple(
                replace(span, ip_version=version)
                for version, part in parts.items()
                for span in part.spans
            ),
        )

    def _traffic(self, cells: int, versions: tuple[int, ...]) -> Traffic:
        spans = self._spans(cells)
        others = (span.values for span in spans if span.protocol is None)
        if sum(last - first + 1 for first, last in next(others, ())) < 128:
            return Traffic(" ".join(map(str, spans)), spans)
        # The ICMP of a family that the ends lack is no exception worth naming.
        cells |= union(icmp for version, icmp in self._own_icmp.items() if version not in versions)
        missing = " ".join(map(str, self._spans(self.any_protocol & ~cells)))
        return Traffic(f"all but {missing}" if missing else "all", self._spans(cells))

    def _spans(self, cells: int) -> tuple[Span, ...]:
        return tuple(span for grid in self._grids.values() for span in grid.spans(cells))
