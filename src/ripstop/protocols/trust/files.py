"""Private keys and their files. A credentials file is a key, its certificate, then the CA's."""

import json
import os
import re
import stat
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from ripstop.messages.trust_pb2 import Issued
from ripstop.plumbing.clock import timestamp
from ripstop.plumbing.files import replace_file

FORMAT_VERSION = 1
_MAX_FILE = 1 << 20
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_KEY = re.compile(r"-----BEGIN ((?:[A-Z]+ )?)PRIVATE KEY-----[^-]+-----END \1PRIVATE KEY-----")
_NOTE = re.compile(r"^(ripstop-credentials|[a-z-]+): *(.*?) *$", re.MULTILINE)


class CredentialsError(Exception):
    """The message names the file and the cure, and never quotes a secret."""


@dataclass(frozen=True)
class Pem:
    key: str = field(repr=False)
    certificates: Sequence[str]
    notes: dict[str, str]
    """The lines `name: value` around the blocks, which other readers of PEM pass over."""

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_secret(path), path)

    @classmethod
    def parse(cls, text: str, origin: object) -> Self:
        if "ENCRYPTED" in text:
            raise CredentialsError(
                f"{origin}: the key has a passphrase; remove it with `openssl pkey`"
            )
        key, certificates = _KEY.search(text), _CERTIFICATE.findall(text)
        if not key or not certificates:
            lacking = "certificate" if key else "private key"
            raise CredentialsError(
                f"{origin} holds no {lacking}; it needs the key and the certificates, all as PEM"
            )
        return cls(key[0], certificates, dict(_NOTE.findall(text)))


@dataclass(frozen=True)
class CredentialsFile:
    """Only a file that Ripstop issued says more than its certificates."""

    path: Path
    pem: Pem
    name: str = ""
    controllers: Sequence[str] = ()
    expires: datetime | None = None
    renew_after: datetime | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        pem = Pem.read(path)
        if len(pem.certificates) < 2:
            raise CredentialsError(f"{path} lacks the CA's certificate; add it after the holder's")
        version = pem.notes.get("ripstop-credentials")
        if version is None:
            return cls(path, pem)
        if version != str(FORMAT_VERSION):
            raise CredentialsError(
                f"{path} has format {version[:20]!r}, and this Ripstop reads {FORMAT_VERSION}; "
                "run the newer release that wrote it"
            )
        controllers = [each.strip() for each in pem.notes.get("controllers", "").split(",")]
        return cls(
            path,
            pem,
            pem.notes.get("name", ""),
            list(filter(None, controllers)),
            _read_time(path, pem, "expires"),
            _read_time(path, pem, "renew-after"),
        )

    @property
    def is_due(self) -> bool:
        return self.renew_after is not None and self.renew_after <= datetime.now(UTC)

    def require_unexpired(self) -> None:
        if self.expires and self.expires <= datetime.now(UTC):
            raise CredentialsError(
                f"{self.path} expired at {self.expires:%Y-%m-%d %H:%M:%S} UTC; a host joins again "
                "with `ripstop invite --name`, and a person asks for `ripstop credentials issue`"
            )


def _read_time(path: Path, pem: Pem, note: str) -> datetime | None:
    try:
        return (
            datetime.fromisoformat(pem.notes[note]).astimezone(UTC) if note in pem.notes else None
        )
    except (ValueError, OverflowError):
        raise CredentialsError(f"{path}: {note}: not a time; get the file again") from None


def write_credentials(path: Path, key: str, issued: Issued, controllers: Sequence[str]) -> None:
    notes = {
        "ripstop-credentials": FORMAT_VERSION,
        "role": issued.role,
        "name": issued.name,
        "controllers": ",".join(controllers),
        "expires": timestamp(issued.expires_ms),
        "renew-after": issued.renew_after_ms and timestamp(issued.renew_after_ms),
    }
    heading = "".join(f"{note}: {value}\n" for note, value in notes.items() if value)
    write_secret(path, heading + key + issued.certificates)


def read_secret(path: Path) -> str:
    try:
        with path.open("rb") as file:
            mode, data = os.fstat(file.fileno()).st_mode, file.read(_MAX_FILE + 1)
    except OSError as error:
        raise CredentialsError(f"cannot read {path}: {error.strerror}") from None
    if os.name == "posix" and stat.S_ISREG(mode) and mode & 0o077:
        raise CredentialsError(f"{path} holds a secret, but is open to others; chmod 600 it")
    if len(data) > _MAX_FILE:
        raise CredentialsError(f"{path} is over 1 MiB, too large for credentials; check the path")
    text = data.decode(json.detect_encoding(data), "replace")
    return "".join(f"{line.strip()}\n" for line in text.splitlines())


def require_writable(path: Path) -> None:
    """For before a certificate is asked for, since its key would otherwise be lost."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise CredentialsError(f"cannot write {path}: {error.strerror}") from None


def write_secret(path: Path, text: str) -> None:
    """Mode 0600 from the first byte. A crash leaves the old file or the new one."""
    try:
        # Root may renew a user's file, under sudo.
        replace_file(path.resolve(), text.encode(), keep_owner=True)
    except OSError as error:
        raise CredentialsError(f"cannot write {path}: {error.strerror}") from None


@dataclass(frozen=True)
class KeyPair:
    private_pem: str = field(repr=False)
    public_der: bytes


def new_key() -> KeyPair:
    """A key is made where it is used, and only its public half is sent."""
    # Imported late: it is large, and an agent needs it about once a month.
    from cryptography.hazmat.primitives import serialization as form
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    private = key.private_bytes(form.Encoding.PEM, form.PrivateFormat.PKCS8, form.NoEncryption())
    public = key.public_key().public_bytes(
        form.Encoding.DER, form.PublicFormat.SubjectPublicKeyInfo
    )
    return KeyPair(private.decode(), public)
