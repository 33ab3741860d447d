"""What a restart must know of a search, to arrive at the rules that the kernel has.

Which tiers share a search, and where its policies start, follow from earlier changes. So each
search has a set of those numbers, which no packet looks up. A wrong record only costs a rewrite.
"""

import zlib
from collections.abc import Collection, Iterable, Mapping

from ripstop.rules.form import Key, Set
from ripstop.rules.optimiser.ranks import END, IS_RANK

RECORD = "record"
"""How the name of such a set begins. That name is also the search's."""

Records = Mapping[str, Collection[int]]


def tier_number(tier: str) -> int:
    return IS_RANK | zlib.crc32(tier.encode())


def record(tiers: Iterable[str], starts: Mapping[str, int]) -> Set:
    return Set(Key.SCRATCH, dict.fromkeys([*map(tier_number, tiers), *starts.values()]))


def searches_by_tier_number(records: Records) -> dict[int, str]:
    return {number: name for name, some in records.items() for number in some if number >= IS_RANK}


def recorded_starts(numbers: Collection[int], policies: Iterable[str]) -> dict[str, int]:
    return dict(zip(policies, sorted(number for number in numbers if number < END), strict=False))
