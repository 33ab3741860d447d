"""Reads one value from a bbolt file, the database of podman 4 and of Docker's networks."""

import mmap
import os
import struct
from collections.abc import Sequence
from pathlib import Path

_PAGE = struct.Struct("=8xHH4x")  # kind, number of entries
_META = struct.Struct("=16xIII4xQ24xQ")  # magic, version, page size, root page, transaction
_BRANCH = struct.Struct("=IIQ")  # key's offset, key's size, child page
_LEAF = struct.Struct("=4xIII")  # key's offset, key's size, value's size
_BUCKET = struct.Struct("=Q8x")  # root page; 0 if that page follows here
_MAGIC, _VERSION = 0xED0CDAED, 2
_IS_BRANCH = 1
_MAX_DEPTH = 64
_MAX_ATTEMPTS = 100


def read_value(path: Path, keys: Sequence[bytes]) -> bytes | None:
    """All keys but the last name nested buckets. Raises OSError or ValueError.

    Docker holds the file's lock for as long as it runs, so this takes none. A writer leaves the
    pages of the newest commit alone, so a walk is sound if no other commit came during it.
    """
    with path.open("rb") as file:
        for _ in range(_MAX_ATTEMPTS):
            commit = _newest_commit(file.fileno())
            try:
                with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
                    value = _Tree(data, *commit[1:]).value(keys)
            except (struct.error, OverflowError, ValueError) as error:
                if _newest_commit(file.fileno()) == commit:
                    raise ValueError("the file is damaged") from error
            else:
                if _newest_commit(file.fileno()) == commit:
                    return value
    raise ValueError("the file changes too often to be read")


def _newest_commit(fd: int) -> tuple[int, int, int]:
    """Its number, the size of a page, and its root page."""

    def meta(offset: int) -> tuple[int, int, int]:
        found = os.pread(fd, _META.size, offset).ljust(_META.size, b"\0")
        magic, version, page_size, root, number = _META.unpack(found)
        if (magic, version) != (_MAGIC, _VERSION):
            raise ValueError("it is not a bbolt file of a known version")
        return number, page_size, root

    first = meta(0)
    return max(first, meta(first[1]))


class _Tree:
    def __init__(self, data: mmap.mmap, page_size: int, root: int) -> None:
        self._data, self._page_size, self._root = data, page_size, root

    def value(self, keys: Sequence[bytes]) -> bytes | None:
        page = self._root * self._page_size
        for key in keys[:-1]:
            if not (bucket := self._find(page, key)):
                return None
            (root,) = _BUCKET.unpack_from(self._data, bucket.start)
            page = root * self._page_size if root else bucket.start + _BUCKET.size
        found = self._find(page, keys[-1])
        return self._data[found] if found else None

    def _find(self, page: int, key: bytes) -> slice | None:
        for _ in range(_MAX_DEPTH):
            kind, count = _PAGE.unpack_from(self._data, page)
            entries = [page + _PAGE.size + index * _LEAF.size for index in range(count)]
            if not kind & _IS_BRANCH:
                return self._in_leaf(entries, key)
            below = None
            for entry in entries:
                offset, size, child = _BRANCH.unpack_from(self._data, entry)
                if self._data[entry + offset : entry + offset + size] <= key:
                    below = child
            if below is None:
                return None
            page = below * self._page_size
        raise ValueError("the file is damaged")

    def _in_leaf(self, entries: Sequence[int], key: bytes) -> slice | None:
        for entry in entries:
            offset, key_size, value_size = _LEAF.unpack_from(self._data, entry)
            value = entry + offset + key_size
            if self._data[entry + offset : value] == key:
                return slice(value, value + value_size)
        return None
