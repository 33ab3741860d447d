"""Replacing a file atomically, and with a checksum."""

import hashlib
import os
import tempfile
from pathlib import Path


def replace_file(path: Path, content: bytes, mode: int = 0o600, keep_owner: bool = False) -> None:
    """A reader, or a crash, finds the old file or the whole new one. A symlink is not followed."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".tmp")
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            if keep_owner and os.name == "posix" and os.geteuid() == 0 and path.exists():
                os.fchown(descriptor, path.stat().st_uid, path.stat().st_gid)
            file.write(content)
            file.flush()
            if mode != 0o600:
                os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_checksummed(path: Path, content: bytes) -> None:
    """The first line is the SHA-256 of the rest."""
    replace_file(path, hashlib.sha256(content).hexdigest().encode() + b"\n" + content)


def read_checksummed(path: Path) -> bytes:
    """Raises ValueError if it is damaged."""
    checksum, _, content = path.read_bytes().partition(b"\n")
    if checksum != hashlib.sha256(content).hexdigest().encode():
        raise ValueError("its checksum is wrong")
    return content
