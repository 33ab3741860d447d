"""Addresses that may open no connection to any host or workload, whatever policy says."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from ripstop.policy.base import Object
from ripstop.policy.network import Address

BAN_KINDS = ("Ban", "BlockList")
BY_COMMAND = "(ripstop ban)"
"""The origin of those that come from no manifest."""

IPV6_START = 1 << 128
"""Networks are numbered with IPv6 after IPv4, and so that the two never share a prefix."""


def network_number(first: int, host_bits: int) -> int:
    """Sorts by address, and a network before those inside it."""
    return first << 8 | 255 - host_bits


class Networks:
    """Immutable, and far lighter than as many `ipaddress` objects. They may overlap."""

    def __init__(self, texts: dict[int, str]) -> None:
        """Each in its shortest spelling, by its `network_number`."""
        self._texts = texts
        self._numbers = sorted(texts)
        self.text = "".join([f"{texts[number]}\n" for number in self._numbers])
        """One on each line, in order."""

    @classmethod
    def union(cls, parts: "list[Networks]") -> "Networks":
        if len(parts) == 1:
            return parts[0]
        return cls({number: text for part in parts for number, text in part._texts.items()})

    def __len__(self) -> int:
        return len(self._texts)

    def __iter__(self) -> Iterator[str]:
        return map(self._texts.__getitem__, self._numbers)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Networks) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def without(self, other: "Networks") -> list[str]:
        return [self._texts[number] for number in self._texts.keys() - other._texts.keys()]

    def widest_at(self, address: Address) -> tuple[int, str] | None:
        """Of those that hold the address: its host bits, and its text."""
        place = int(address) + IPV6_START * (address.version == 6)
        for bits in self._host_bits:
            text = self._texts.get(network_number(place >> bits << bits, bits))
            if text and bits <= address.max_prefixlen:
                return bits, text
        return None

    def extents(self) -> Iterator[tuple[int, int]]:
        """The first and last address of each, numbered as `IPV6_START` says."""
        for number in self._numbers:
            yield number >> 8, (number >> 8) + (1 << 255 - (number & 255)) - 1

    @cached_property
    def _host_bits(self) -> list[int]:
        return sorted({255 - (number & 255) for number in self._numbers}, reverse=True)


@dataclass(frozen=True, slots=True)
class Ban(Object):
    """A Ban or a BlockList. It has no labels, so no selector can match its addresses."""

    networks: Networks = field(repr=False)
    until_ms: int | None = None
    """Since 1970."""
    reason: str = ""

    def has_ended(self, now_ms: int) -> bool:
        return self.until_ms is not None and self.until_ms <= now_ms


def find_ban(bans: Iterable[Ban], address: Address) -> Ban | None:
    """The one with the widest network that holds the address; of equals, the first."""
    found = [(hit[0], ban) for ban in bans if (hit := ban.networks.widest_at(address))]
    return max(found, key=lambda pair: pair[0])[1] if found else None
