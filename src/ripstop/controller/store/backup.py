"""A snapshot as a file: three lines of text, and the packed values.

The checksum covers all that follows its own line.
"""

import hashlib
import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from ripstop.controller.store import FORMAT_VERSION, Snapshot, StoreError
from ripstop.controller.store.packing import pack, unpack

_FIRST_LINE = re.compile(rb"ripstop-backup ([0-9]{1,9})\b")
_CHECKSUM = re.compile(rb"ripstop-backup [1-9][0-9]*\nsha256 ([0-9a-f]{64})\n")
_HEADER = re.compile(rb"revision ([0-9]{1,15}) time ([0-9]{1,11})\n")


@dataclass(frozen=True)
class Backup:
    snapshot: Snapshot
    taken: datetime


def encode_backup(snapshot: Snapshot) -> bytes:
    body = b"revision %d time %d\n" % (snapshot.revision, int(time.time())) + pack(snapshot.values)
    checksum = hashlib.sha256(body).hexdigest().encode()
    return b"ripstop-backup %d\nsha256 %s\n%s" % (FORMAT_VERSION, checksum, body)


def require_known_format(start: bytes, origin: object) -> None:
    """The first line is enough."""
    first = _FIRST_LINE.match(start)
    if not first:
        raise StoreError(f"{origin} is not a backup: give a file that `ripstop backup` wrote")
    if int(first[1]) > FORMAT_VERSION:
        raise StoreError(
            f"{origin} has format {int(first[1])}, and this Ripstop reads up to {FORMAT_VERSION}: "
            "run the newer release that wrote it"
        )


def decode_backup(data: bytes, origin: object) -> Backup:
    require_known_format(data, origin)
    try:
        checksum = _CHECKSUM.match(data)
        body = data[checksum.end() :] if checksum else b""
        header = _HEADER.match(body)
        if not (checksum and header) or hashlib.sha256(body).hexdigest() != checksum[1].decode():
            raise ValueError("its checksum is wrong")
        changes = unpack(body[header.end() :])
    except ValueError as error:
        raise StoreError(
            f"{origin} is damaged ({error}): copy it again, as a binary file, or use another backup"
        ) from error
    values = {key: value for key, value in changes.items() if value is not None}
    return Backup(Snapshot(int(header[1]), values), datetime.fromtimestamp(int(header[2]), UTC))
