"""Names and notes for the kernel. Nothing that a user wrote gets there except through here."""

import base64
import hashlib
import re

MAX_NOTE = 96
METER = "timedr"
"""How the names begin of the expiring sets that packets fill, to count connections."""

_UNSAFE = re.compile(r"[^A-Za-z0-9_./:= -]")


def digest(text: str | bytes, characters: int = 16) -> str:
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    hashed = hashlib.blake2b(data, digest_size=12).digest()
    return base64.urlsafe_b64encode(hashed)[:characters].decode()


def name_for(kind: str, *identity: object) -> str:
    """A name that depends only on what it stands for. `kind` has at most 6 characters."""
    return f"{kind}-{digest(repr(identity))}"


def sanitise(text: str, limit: int = MAX_NOTE) -> str:
    """The text if it is short and plain; otherwise what fits of it, made unique by a digest."""
    plain = _UNSAFE.sub("_", text)
    if plain == text and len(text) <= limit:
        return text
    return f"{plain[: limit - 9]}~{digest(text, 8)}"
