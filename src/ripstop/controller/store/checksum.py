"""A checksum of a whole store, which a change updates without reading the rest."""

import hashlib

from ripstop.controller.store import Changes


class Checksum:
    """The XOR of each entry's SHA-256, so that a lost entry shows as well as a changed one."""

    def __init__(self, values: Changes) -> None:
        self._digests: dict[str, int] = {}
        self._total = 0
        self.update(values)

    def update(self, changes: Changes) -> None:
        for key, value in changes.items():
            self._total ^= self._digests.pop(key, 0)
            if value is not None:
                self._digests[key] = _digest(key, value)
                self._total ^= self._digests[key]

    def text(self, revision: int, pending: Changes | None = None) -> str:
        """What it is at that revision, once the pending changes are made."""
        total = self._total
        for key, value in (pending or {}).items():
            total ^= self._digests.get(key, 0) ^ (0 if value is None else _digest(key, value))
        return f"{revision} {total:064x}"


def _digest(key: str, value: bytes) -> int:
    return int.from_bytes(hashlib.sha256(key.encode() + b"\0" + value).digest())
