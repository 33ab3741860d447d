"""Java's DataInput and DataOutput, with the encodings that Hadoop adds to them."""

import re
import struct
from typing import Any

from ripstop.rpc.errors import ProtocolError
from ripstop.rpc.transport.frames import find_part

# Java's writer cuts a longer string short, so that three bytes a unit always fit its 16-bit length.
MAX_STRING_UNITS = 0xFFFF // 3

_BEYOND_16_BITS = re.compile("[\U00010000-\U0010ffff]")


def utf16_units(text: str) -> str:
    """The text as Java holds it: a character beyond 16 bits becomes a surrogate pair."""

    def split(match: re.Match[str]) -> str:
        high, low = divmod(ord(match[0]) - 0x10000, 0x400)
        return chr(0xD800 + high) + chr(0xDC00 + low)

    return _BEYOND_16_BITS.sub(split, text)


class DataOutput:
    """Collects bytes; `bytes(out)` gives them. A value that does not fit raises ValueError."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def __bytes__(self) -> bytes:
        return bytes(self._buffer)

    def write(self, data: bytes) -> None:
        self._buffer += data

    def pack(self, layout: str, *values: object) -> None:
        """Writes big-endian numbers, in a layout of the `struct` module."""
        try:
            self._buffer += struct.pack(">" + layout, *values)
        except (struct.error, OverflowError) as error:
            raise ValueError(f"a number does not fit its Java type: {error}") from None

    def write_boolean(self, value: bool) -> None:
        self.pack("?", value)

    def write_int(self, value: int) -> None:
        self.pack("i", value)

    def write_long(self, value: int) -> None:
        self.pack("q", value)

    def write_double(self, value: float) -> None:
        self.pack("d", value)

    def write_vlong(self, value: int) -> None:
        """`WritableUtils.writeVLong` and `writeVInt`, which are not protobuf's varints."""
        if not -(2**63) <= value < 2**63:
            raise ValueError(f"{value} does not fit a Java long")
        if -112 <= value <= 127:
            self.pack("b", value)
            return
        marker, magnitude = (-120, ~value) if value < 0 else (-112, value)
        size = (magnitude.bit_length() + 7) // 8
        self.pack("b", marker - size)
        self.write(magnitude.to_bytes(size))

    def write_sized(self, data: bytes) -> None:
        """Bytes after their length as a vint."""
        self.write_vlong(len(data))
        self.write(data)

    def write_text(self, text: str) -> None:
        """`Text.writeString`: real UTF-8, of any length."""
        self.write_sized(text.encode())

    def write_string(self, text: str) -> None:
        """`UTF8.writeString`: each UTF-16 unit in one to three bytes."""
        units = text if text.isascii() else utf16_units(text)
        if len(units) > MAX_STRING_UNITS:
            raise ValueError(
                f"a String of {len(units)} characters is over the limit of {MAX_STRING_UNITS}: "
                "declare it as Text"
            )
        data = units.encode("utf-8", "surrogatepass")
        self.pack("H", len(data))
        self.write(data)


class DataInput:
    """Reads from bytes. Bad input raises ValueError, before any length in it is believed."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.position = 0

    @property
    def remaining(self) -> int:
        return len(self._data) - self.position

    def expect_end(self) -> None:
        if self.remaining:
            raise ValueError(f"{self.remaining} bytes are left over")

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self.remaining:
            raise ValueError(
                f"{size} bytes are needed at offset {self.position}, and {self.remaining} are left"
            )
        self.position += size
        return bytes(self._data[self.position - size : self.position])

    def unpack(self, layout: str) -> tuple[Any, ...]:
        """Reads big-endian numbers, in a layout of the `struct` module."""
        layout = ">" + layout
        return struct.unpack(layout, self.read(struct.calcsize(layout)))

    def read_boolean(self) -> bool:
        return self.read(1) != b"\0"

    def read_int(self) -> int:
        return int.from_bytes(self.read(4), signed=True)

    def read_long(self) -> int:
        return int.from_bytes(self.read(8), signed=True)

    def read_double(self) -> float:
        return float(self.unpack("d")[0])

    def read_count(self) -> int:
        """An int that says how many things follow, each of at least a byte."""
        count = self.read_int()
        if not 0 <= count <= self.remaining:
            raise ValueError(f"{count} items cannot be in the {self.remaining} bytes that are left")
        return count

    def read_vlong(self) -> int:
        first = int.from_bytes(self.read(1), signed=True)
        if first >= -112:
            return first
        negative = first < -120
        magnitude = int.from_bytes(self.read((-120 if negative else -112) - first))
        if magnitude >= 2**63:
            raise ValueError("a variable-length number does not fit a Java long")
        return ~magnitude if negative else magnitude

    def read_sized(self) -> bytes:
        return self.read(self.read_vlong())

    def read_delimited(self) -> bytes:
        """Bytes after their length as protobuf writes it."""
        try:
            self.position, end = find_part(self._data, self.position)
        except ProtocolError as error:
            raise ValueError(str(error)) from None
        return self.read(end - self.position)

    def read_text(self) -> str:
        return self.read_sized().decode(errors="replace")

    def read_string(self) -> str:
        units = self.read(int.from_bytes(self.read(2))).decode("utf-8", "surrogatepass")
        if units.isascii():
            return units
        return units.encode("utf-16-be", "surrogatepass").decode("utf-16-be", "surrogatepass")
