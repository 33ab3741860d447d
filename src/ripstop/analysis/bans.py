"""Cuts ranges of addresses by the ban that names them. It takes one sweep, as lists are long."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable

from ripstop.analysis.addresses import FAMILIES
from ripstop.analysis.traffic import Range
from ripstop.policy.bans import IPV6_START, Ban
from ripstop.policy.base import Key

_IPV6_SHIFT = IPV6_START - FAMILIES[6][0]


class BannedRanges:
    """Agrees with `policy.bans.find_ban`."""

    def __init__(self, bans: list[Ban]) -> None:
        nets = ((a, -b, n) for n, ban in enumerate(bans) for a, b in ban.networks.extents())
        self._pieces: list[tuple[int, int, Key]] = []
        covered = -1
        for first, negated_last, number in sorted(nets):
            if first > covered:
                covered, shift = -negated_last, _IPV6_SHIFT * (first >= IPV6_START)
                self._pieces.append((first - shift, covered - shift, bans[number].key))

    def split(self, ranges: Iterable[Range]) -> dict[Key | None, list[Range]]:
        parts: dict[Key | None, list[Range]] = defaultdict(list)
        pieces = self._pieces
        for start, end in ranges:
            index, rest = bisect_right(pieces, start - 1, key=lambda piece: piece[1]), start
            while index < len(pieces) and pieces[index][0] <= end:
                first, last, key = pieces[index]
                if rest < first:
                    parts[None].append((rest, first - 1))
                parts[key].append((max(first, rest), min(last, end)))
                index, rest = index + 1, last + 1
            if rest <= end:
                parts[None].append((rest, end))
        return parts
