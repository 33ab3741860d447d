"""Reading names and answer records straight from a DNS message. No I/O.

A workload waits while its answer is read, and dnspython's objects would be much of that wait.
The tests hold these functions to dnspython's reading.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

HEADER_SIZE = 12

_FIELDS = struct.Struct("!4sIH")
_POINTER, _MAX_LABEL, _MAX_NAME = 0xC0, 63, 255
_MAX_POINTERS = 16
_MAX_TTL = (1 << 31) - 1

Name = tuple[bytes, ...]
"""Its labels, in lower case."""


class Malformed(ValueError):
    pass


class Record(NamedTuple):
    owner: Name
    kind: bytes
    """Its type and class."""
    ttl: int
    start: int
    end: int
    """Of its data in the message."""


def read_name(wire: bytes, offset: int, max_pointers: int = _MAX_POINTERS) -> tuple[Name, int]:
    """The name, and the offset of what follows it."""
    labels, size, end, earliest = [], 1, 0, offset
    try:
        while length := wire[offset]:
            if length <= _MAX_LABEL and (size := size + length + 1) <= _MAX_NAME:
                labels.append(wire[offset + 1 : offset + 1 + length].lower())
                offset += 1 + length
                continue
            target = (length - _POINTER) << 8 | wire[offset + 1]
            if not max_pointers or not 0 <= target < earliest:
                raise Malformed
            end, max_pointers = end or offset + 2, max_pointers - 1
            offset = earliest = target
    except IndexError:
        raise Malformed from None
    return tuple(labels), end or offset + 1


def answer_count(wire: bytes) -> int:
    return int.from_bytes(wire[6:8])


def answer_records(wire: bytes, offset: int) -> Iterator[Record]:
    """`offset` is the end of the question."""
    for _ in range(answer_count(wire)):
        owner, offset = read_name(wire, offset)
        start = offset + _FIELDS.size
        if start > len(wire):
            raise Malformed
        kind, ttl, length = _FIELDS.unpack_from(wire, offset)
        if (offset := start + length) > len(wire):
            raise Malformed
        yield Record(owner, kind, ttl if ttl <= _MAX_TTL else 0, start, offset)
