"""Changes as bytes, for etcd and for backups."""

import zlib

from google.protobuf.message import DecodeError

from ripstop.controller.store import Changes
from ripstop.messages import store_pb2 as pb

_MAX_UNPACKED = 1 << 30


def pack(changes: Changes) -> bytes:
    message = pb.Changes(
        values={key: value for key, value in changes.items() if value is not None},
        deleted=[key for key, value in changes.items() if value is None],
    )
    return zlib.compress(message.SerializeToString(deterministic=True), level=1)


def unpack(packed: bytes) -> dict[str, bytes | None]:
    """Raises ValueError."""
    inflater = zlib.decompressobj()
    try:
        plain = inflater.decompress(packed, _MAX_UNPACKED)
        if not inflater.eof:
            raise ValueError("it is cut short, or holds over 1 GiB")
        message = pb.Changes.FromString(plain)
    except (zlib.error, DecodeError) as error:
        raise ValueError(str(error)) from error
    return {**message.values, **dict.fromkeys(message.deleted)}
