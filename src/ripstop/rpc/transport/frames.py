"""Frames, each behind a 32-bit length, and their parts, each behind a varint length."""

import functools
import struct
from collections.abc import Callable
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message

from ripstop.rpc.errors import ProtocolError

M = TypeVar("M", bound=Message)

MAX_FRAME_SIZE = 128 * 1024 * 1024
"""The default for both ends."""
LARGE_BUFFER = 256 * 1024

_LENGTH = struct.Struct(">i")
pack_length = _LENGTH.pack
_unpack_length = _LENGTH.unpack_from
ONE_BYTE = [bytes([value]) for value in range(0x100)]


class FrameLengthError(ProtocolError):
    """A frame's length is negative or over the limit; `start` is how the frame begins."""

    def __init__(self, length: int, limit: int, start: bytes) -> None:
        super().__init__(f"a frame of {length:,} bytes is outside the limit of {limit:,}")
        self.length = length
        self.limit = limit
        self.start = start


class FrameDecoder:
    """Cuts a byte stream into frames. It holds what has arrived, never what is only promised."""

    __slots__ = ("_limit", "_partial", "buffered", "missing")

    def __init__(self, limit: int = MAX_FRAME_SIZE) -> None:
        self._limit = limit
        self._partial = bytearray()
        self.missing = 0
        """How many more bytes it takes to get any further."""
        self.buffered = 0

    def feed(self, data: bytes) -> list[bytes]:
        if self.buffered:
            self._partial += data
            self.buffered += len(data)
            self.missing -= len(data)
            if self.missing > 0:
                return []
            data = bytes(self._partial)
            self._partial.clear()
            self.buffered = self.missing = 0
        size = len(data)
        if 4 <= size <= self._limit and _unpack_length(data)[0] == size - 4:
            return [data[4:]]
        frames: list[bytes] = []
        start = 0
        while start < size:
            end = start + 4
            if end <= size:
                (length,) = _unpack_length(data, start)
                if not 0 <= length <= self._limit:
                    raise FrameLengthError(length, self._limit, data[start : start + 512])
                end += length
            if end > size:
                self._partial += memoryview(data)[start:]
                self.buffered, self.missing = size - start, end - size
                if self.missing > LARGE_BUFFER:
                    expect_large_buffers()
                return frames
            frames.append(data[start + 4 : end])
            start = end
        return frames


def frame(*parts: Message) -> bytes:
    content = b"".join(delimited(part.SerializeToString()) for part in parts)
    return pack_length(len(content)) + content


def varint(value: int) -> bytes:
    if value < 0x80:
        return ONE_BYTE[value]
    if value < 0x4000:
        return ONE_BYTE[value & 0x7F | 0x80] + ONE_BYTE[value >> 7]
    return ONE_BYTE[value & 0x7F | 0x80] + varint(value >> 7)


def delimited(part: bytes) -> bytes:
    return varint(len(part)) + part


def find_part(data: bytes, start: int = 0) -> tuple[int, int]:
    """Where the content of the part at `start` begins and ends."""
    try:
        length = data[start]
        start += 1
        if length >= 0x80:
            length &= 0x7F
            for shift in (7, 14, 21, 28):
                byte = data[start]
                start += 1
                length |= (byte & 0x7F) << shift
                if byte < 0x80:
                    break
            else:
                raise ProtocolError("a part's length is not a 32-bit number")
    except IndexError:
        raise ProtocolError("the frame ends where a part should begin") from None
    end = start + length
    if end > len(data):
        raise ProtocolError(f"a part of {length:,} bytes runs past the end of its frame")
    return start, end


def read_part(kind: type[M], data: bytes, start: int = 0) -> tuple[M, int]:
    """The message at `start`, and where it ends."""
    start, end = find_part(data, start)
    try:
        message = kind.FromString(data[start:end])
    except DecodeError as error:
        raise ProtocolError(str(error)) from None
    _check_required_fields(message)
    return message, end


def part_reader(kind: type[M]) -> Callable[[bytes, int], M]:
    """`read_part` for one kind of message, with all that can be done beforehand done."""
    parse = kind.FromString
    check = _may_lack_fields(kind.DESCRIPTOR)

    def read(data: bytes, start: int) -> M:
        length = len(data) - start - 1
        if 0 <= length < 0x80 and data[start] == length:  # Short, and all that is left.
            content = data[start + 1 :]
        else:
            start, end = find_part(data, start)
            content = data[start:end]
        try:
            message = parse(content)
        except DecodeError as error:
            raise ProtocolError(str(error)) from None
        if check:
            _check_required_fields(message)
        return message

    return read


def _check_required_fields(message: Message) -> None:
    if not message.IsInitialized():
        absent = ", ".join(message.FindInitializationErrors())  # type: ignore[attr-defined]
        raise ProtocolError(f"Message missing required fields: {absent}")


@functools.cache
def _may_lack_fields(descriptor: Any) -> bool:
    """Whether such a message, or one inside it, can have a required field."""
    found = [descriptor]
    for each in found:
        if each.extension_ranges or any(field.is_required for field in each.fields):
            return True
        found += {field.message_type for field in each.fields} - {None, *found}
    return False


@functools.cache
def expect_large_buffers() -> None:
    """Frees one untouched 16 MiB block, which teaches glibc to keep twice that for reuse.

    Left alone, it hands a few freed megabytes straight back to the kernel, and faulting them in
    again costs several times as much as all the rest of a 1 MB call.
    """
    bytes(16 * 1024 * 1024)
