"""A checksum of a whole store, which a change updates without reading the rest."""

import hashlib

from ripstop.controller.store import Changes


class Checksum:
    """The XOR of each entry's SHA-256, so that a lost entry shows as well as a changed one."""

    def __init__(self, values: Changes) -> None:
        # The replica holds these very bytes, so they cost less than their digests would.
        self._values: dict[str, bytes] = {}
        self._total = 0
        self.update(values)

    def update(self, changes: Changes) -> None:
        self._total = self._total_after(changes)
        for key, value in changes.items():
            if value is None:
                self._values.pop(key, None)
            else:
                self._values[key] = value

    def _total_after(self, changes: Changes) -> int:
        total = self._total
        for key, value in changes.items():
            if key in self._values:
                total ^= _digest(key, self._values[key])
            if value is not None:
                total ^= _digest(key, value)
        return total

    def text(self, revision: int, pending: Changes | None = None) -> str:
        """What it is at that revision, once the pending changes are made."""
        total = self._total_after(pending or {})
        return f"{revision} {total:064x}"


def _digest(key: str, value: bytes) -> int:
    return int.from_bytes(hashlib.sha256(key.encode() + b"\0" + value).digest())
