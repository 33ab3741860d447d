"""Reading one node's aggregated logs, which YARN keeps in Hadoop's TFile format.

A TFile is a run of compressed blocks, an index of them, and a trailer that leads to the index.
A block holds keys and values. YARN's key is a container's id, and the value is its log files, each
with its name and length in front.
"""

import zlib
from collections.abc import Callable, Iterator

from ripstop.rpc.serialization.streams import DataInput

_MAGIC = bytes.fromhex("d111d36891b5d7b639df414092bae150")
_TRAILER = 8 + 4 + len(_MAGIC)  # where the meta blocks are listed, and the version

ReadRange = Callable[[int, int], bytes]
"""From an offset and a length to those bytes."""


def read_logs(read: ReadRange, size: int, wanted: str) -> Iterator[tuple[str, bytes]]:
    """Each container's id, with its file called `wanted`. Raises ValueError for another format."""
    for block in _blocks(read, size):
        records = DataInput(block)
        while records.remaining:
            key = DataInput(records.read(_number(records))).read_string()
            value = _chunked(records)
            if not key.startswith("container_"):
                continue
            while value.remaining:
                name, content = value.read_string(), value.read(int(value.read_string()))
                if name == wanted:
                    yield key, content


def _blocks(read: ReadRange, size: int) -> Iterator[bytes]:
    trailer = read(size - _TRAILER, _TRAILER) if size > _TRAILER else b""
    if not trailer.endswith(_MAGIC):
        raise ValueError("it is not a TFile, the only format of aggregated logs that is read")

    def region(index: DataInput, compression: str) -> Callable[[], bytes]:
        offset, length, _ = _number(index), _number(index), _number(index)
        if not 0 <= offset <= offset + length <= size:
            raise ValueError("a block lies outside the file")
        return lambda: _decompress(read(offset, length), compression)

    start = int.from_bytes(trailer[:8])
    if start >= size - _TRAILER:
        raise ValueError("its index lies outside the file")
    listing = DataInput(read(start, size - _TRAILER - start))
    meta = {_text(listing): region(listing, _text(listing)) for _ in range(_number(listing))}
    if "data:BCFile.index" not in meta:
        raise ValueError("it has no index")
    index = DataInput(meta["data:BCFile.index"]())
    compression = _text(index)
    for _ in range(_number(index)):
        yield region(index, compression)()


def _decompress(data: bytes, compression: str) -> bytes:
    if compression == "none":
        return data
    if compression != "gz":
        raise ValueError(f"it is compressed with {compression}; only gz and none are read")
    try:
        return zlib.decompress(data, zlib.MAX_WBITS | 32)
    except zlib.error as error:
        raise ValueError(str(error)) from None


def _chunked(data: DataInput) -> DataInput:
    """Every chunk but the last has its length negated."""
    chunks = []
    while (length := _number(data)) < 0:
        chunks.append(data.read(-length))
    return DataInput(b"".join([*chunks, data.read(length)]))


def _text(data: DataInput) -> str:
    return data.read(_number(data)).decode()


def _number(data: DataInput) -> int:
    """TFile's own variable-length form, which is not that of Writables."""
    first = int.from_bytes(data.read(1), signed=True)
    if first >= -32:
        return first
    for lowest, bias, more in (-72, 52, 1), (-104, 88, 2), (-120, 112, 3):
        if first >= lowest:
            return (first + bias) << 8 * more | int.from_bytes(data.read(more))
    return int.from_bytes(data.read(first + 129), signed=True)
