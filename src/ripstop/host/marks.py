"""How our part of the packet mark, and of the connection's mark, is shared out."""

import zlib
from collections.abc import Iterable

FLAG_BITS = 5
_MAX_STAMP_BITS = 11


def _spread(number: int, bits: Iterable[int]) -> int:
    return sum(bit for place, bit in enumerate(bits) if number >> place & 1)


class ConnectionMarks:
    """One bit says that conntrack has the ends the wrong way round; the rest hold a stamp."""

    def __init__(self, bits: list[int]) -> None:
        self.reversed = bits[-1]
        self._counter = bits[:-1][-_MAX_STAMP_BITS:]
        self.stamp_mask = sum(self._counter)
        self.generations = 1 << len(self._counter) - 1 if len(self._counter) > 1 else 0
        """0 if the mask has no room for a stamp."""
        self.stamped = self._counter.pop(max(0, len(self._counter) - 4)) if self._counter else 0
        """Set in every stamp. By default it is 0x800000, which tells ours from Tailscale's."""

    def stamp(self, generation: int) -> int:
        return self.stamped | _spread(generation, self._counter)


class Marks:
    """The highest bits of the mask are flags; the rest, used only for IPVS, name an endpoint."""

    def __init__(self, mask: int) -> None:
        bits = [1 << place for place in range(32) if mask >> place & 1]
        if not 0 <= mask < 1 << 32 or len(bits) < FLAG_BITS:
            raise ValueError(f"the mark mask {mask:#x} needs {FLAG_BITS} to 32 bits set")
        self.allowed, self.passed, self.admitted, *self.banks = bits[-FLAG_BITS:]
        self.verdict = self.allowed | self.passed
        self.tunnel = self.passed
        """Borrowed between prerouting and the choice of a route, when no policy is being walked."""
        self.flags = sum(bits[-FLAG_BITS:])
        self.connection = ConnectionMarks(bits[: 1 - FLAG_BITS])
        """Without the flags that last between hooks, as a program may copy it to the packet."""
        self._endpoint_bits = bits[:-FLAG_BITS]
        self.endpoint = sum(self._endpoint_bits)
        self.no_endpoint = self.endpoint
        """For a packet that arrived on an interface with no endpoint."""
        self.capacity = max(0, (1 << len(self._endpoint_bits)) - 2)

    def allocate(self, interfaces: Iterable[str]) -> dict[str, int]:
        """At most `capacity` marks. They follow from the names, so a restart finds the same."""
        owners: dict[int, str] = {}
        for interface in sorted(interfaces):
            slot = zlib.crc32(interface.encode()) % self.capacity
            while slot in owners:
                slot = (slot + 1) % self.capacity
            owners[slot] = interface
        return {name: _spread(slot + 1, self._endpoint_bits) for slot, name in owners.items()}
