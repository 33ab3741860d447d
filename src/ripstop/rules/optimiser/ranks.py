"""Ranks: numbers that follow the order of rules, and mostly stay as they are when it changes.

Each policy has a start, from which its rules' positions count up. The starts are far apart, so a
policy that is added, moved or lengthened seldom moves another. This is the order-maintenance
problem: where there is no room, the smallest stretch around that is sparse enough is spread out.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

IS_RANK = 1 << 31
"""Set in every rank, so that any other number in the scratch loses to them all."""
OTHER_OUTCOME = 3
"""A rank's two lowest bits say which plain outcome its rule has, which saves a lookup."""
ROOM = 24
"""So many positions at each start, and from `END` on, are left for one tier's own rules."""
_POSITIONS = 1 << 29
END = _POSITIONS - ROOM


def rank(position: int, outcome: int) -> int:
    return IS_RANK | (_POSITIONS - 1 - position) << 2 | outcome


def place(lengths: Mapping[str, int], earlier: Mapping[str, int]) -> dict[str, int]:
    """The start of each policy, given their numbers of rules in order. Any `earlier` will do."""
    sizes = [ROOM + length for length in lengths.values()]
    kept = _longest_rising([earlier.get(policy, END) for policy in lengths])
    starts: list[int] = []

    def end_of(count: int) -> int:
        return starts[count - 1] + sizes[count - 1] if count else 0

    while (first := len(starts)) < len(sizes):
        if end_of(first) <= kept.get(first, END) <= END - sizes[first]:
            starts.append(kept[first])
            continue
        stop = first + 1
        while True:
            while stop < len(sizes) and stop not in kept:
                stop += 1
            count = stop - first
            spare = kept.get(stop, END) - end_of(first) - sum(sizes[first:stop])
            if spare >= count * count or count == len(sizes):
                break
            first, stop = max(first - count, 0), min(stop + count, len(sizes))
        del starts[first:]
        for number in range(first, stop):
            starts.append(end_of(number) + spare // (count + 1))
    return dict(zip(lengths, starts, strict=True))


def _longest_rising(starts: Sequence[int]) -> dict[int, int]:
    """By index, the most of those before `END` that are still in order."""
    tails: list[int] = []
    before: dict[int, int] = {}
    for index, start in enumerate(starts):
        if start < END:
            length = bisect_left(tails, start, key=starts.__getitem__)
            before[index] = tails[length - 1] if length else -1
            tails[length : length + 1] = [index]
    kept, index = {}, tails[-1] if tails else -1
    while index >= 0:
        kept[index], index = starts[index], before[index]
    return kept
