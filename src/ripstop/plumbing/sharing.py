"""One copy of a value that many objects hold."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T", bound=Hashable)

_remembered: Callable[..., Hashable] = lru_cache(maxsize=8192, typed=True)(lambda value: value)


def shared(value: T) -> T:
    """An equal value that was seen lately, or else this one. Unlike `sys.intern`, it is bounded."""
    return _remembered(value)  # type: ignore[return-value]
