"""Reads one value from a bbolt file, the database of podman 4. It never writes."""

import fcntl
import mmap
import struct
import time
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

_PAGE = struct.Struct("=8xHH4x")  # kind, number of entries
_META = struct.Struct("=16xIII4xQ24xQ")  # magic, version, page size, root page, transaction
_BRANCH = struct.Struct("=IIQ")  # key's offset, key's size, child page
_LEAF = struct.Struct("=4xIII")  # key's offset, key's size, value's size
_BUCKET = struct.Struct("=Q8x")  # root page; 0 if that page follows here
_MAGIC, _VERSION = 0xED0CDAED, 2
_IS_BRANCH = 1
_MAX_DEPTH = 64
_LOCK_SECONDS = 30


def read_value(path: Path, keys: Sequence[bytes]) -> bytes | None:
    """All keys but the last name nested buckets. Raises OSError or ValueError."""
    with path.open("rb") as file:
        _share_lock(file)
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            try:
                return _Tree(data).value(keys)
            except (struct.error, OverflowError) as error:
                raise ValueError("the file is damaged") from error


def _share_lock(file: BinaryIO) -> None:
    """podman holds this lock for one transaction at a time, and not while a plugin runs."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            return fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.005)


class _Tree:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        magic, version, self._page_size, _, _ = _META.unpack_from(data)
        if (magic, version) != (_MAGIC, _VERSION):
            raise ValueError("it is not a bbolt file of a known version")
        metas = (_META.unpack_from(data, offset) for offset in (0, self._page_size))
        self._root: int = max(metas, key=lambda meta: meta[4])[3]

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
