"""How much of a connection SASL protects after authentication."""

from collections.abc import Collection, Iterable
from enum import Enum
from typing import TypeAlias

from ripstop.rpc.errors import AuthenticationError


class Protection(Enum):
    """The levels of `hadoop.rpc.protection`. Each value is SASL's name for the level."""

    AUTHENTICATION = "auth"
    INTEGRITY = "auth-int"
    PRIVACY = "auth-conf"

    @classmethod
    def parse(cls, text: str) -> tuple["Protection", ...]:
        """Reads a list such as ``integrity,privacy``."""
        try:
            return tuple(cls[name.strip().upper()] for name in text.split(","))
        except KeyError:
            raise ValueError(
                f"{text!r} is not a protection: write authentication, integrity or privacy, "
                "or several with commas"
            ) from None


Levels: TypeAlias = tuple[Protection, ...]
LevelsLike: TypeAlias = Protection | str | Iterable[Protection]

STRONGEST_FIRST: Levels = (Protection.PRIVACY, Protection.INTEGRITY, Protection.AUTHENTICATION)


def as_levels(protection: LevelsLike) -> Levels:
    if isinstance(protection, str):
        return Protection.parse(protection)
    levels = (protection,) if isinstance(protection, Protection) else tuple(protection)
    if not levels or not all(isinstance(level, Protection) for level in levels):
        raise ValueError(f"protection needs at least one Protection, not {protection!r}")
    return levels


def negotiate_qop(client: Collection[Protection], server: Collection[Protection]) -> Protection:
    """The first of the client's levels that the server has too."""
    for level in client:
        if level in server:
            return level
    raise AuthenticationError(
        f"protection mismatch: the client asks for {_names(client)}, and the server offers "
        f"{_names(server)}. Give both the same hadoop.rpc.protection"
    )


def _names(levels: Collection[Protection]) -> str:
    return " or ".join(level.name.lower() for level in levels) or "no known level"
