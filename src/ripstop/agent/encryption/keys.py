"""This host's private keys, one for each generation in use. They never leave it."""

import errno
import json
import logging
import os
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

from ripstop.messages.encryption import KEY_BYTES
from ripstop.plumbing.files import read_checksummed, write_checksummed

log = logging.getLogger(__name__)

_VERSION = 1


class Keys:
    """With no path, they last as long as the process."""

    def __init__(self, path: Path | None = None, *, read_only: bool = False) -> None:
        self._path = path
        self._read_only = read_only
        self._keys: dict[int, bytes] | None = None

    def keep(
        self, generations: Collection[int], withdrawn: Collection[bytes] = ()
    ) -> dict[int, bytes]:
        """Makes those that are missing or withdrawn, and destroys the others. Raises OSError.

        A key is on disk before it is returned, so the others never learn one that a reboot loses.
        """
        if self._keys is None:
            self._keys = self._read() if generations else {}
            if not generations:
                self._write({})
        if self._read_only:
            return self.held(generations)
        fit = {n: key for n, key in self._keys.items() if not _is_among(key, withdrawn)}
        wanted = {each: fit.get(each) or os.urandom(KEY_BYTES) for each in generations}
        if wanted != self._keys:
            self._write(wanted)
            self._keys = wanted
        return wanted

    def held(self, generations: Collection[int]) -> dict[int, bytes]:
        return {each: key for each, key in (self._keys or {}).items() if each in generations}

    def _read(self) -> dict[int, bytes]:
        if self._path is None:
            return {}
        try:
            saved = json.loads(read_checksummed(self._path))
            if saved["version"] != _VERSION:
                text = f"{self._path} is from a later release; upgrade Ripstop, or delete the file"
                raise OSError(errno.EINVAL, text)
            return {int(each): bytes.fromhex(key) for each, key in saved["keys"].items()}
        except FileNotFoundError:
            return {}
        except ValueError:
            log.error("%s is damaged, so this host makes new keys", self._path)
            return {}

    def _write(self, keys: dict[int, bytes]) -> None:
        if self._path is None or self._read_only:
            return
        if keys:
            saved = {"version": _VERSION, "keys": {each: key.hex() for each, key in keys.items()}}
            write_checksummed(self._path, json.dumps(saved).encode())
        elif os.path.lexists(self._path):
            self._path.unlink()


def _is_among(private: bytes, public_keys: Collection[bytes]) -> bool:
    return bool(public_keys) and public_key(private) in public_keys


@lru_cache(maxsize=2)
def public_key(private: bytes) -> bytes:
    # Slow to import, and the restoring of rules at boot does not otherwise need it.
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey  # noqa: PLC0415

    return X25519PrivateKey.from_private_bytes(private).public_key().public_bytes_raw()
