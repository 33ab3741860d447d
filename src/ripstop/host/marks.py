"""How our part of the packet mark is shared out."""

import zlib
from collections.abc import Iterable

FLAG_BITS = 5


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
        return {interface: self._spread(slot + 1) for slot, interface in owners.items()}

    def _spread(self, number: int) -> int:
        return sum(bit for place, bit in enumerate(self._endpoint_bits) if number >> place & 1)
