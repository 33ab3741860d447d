"""Suggestions for a misspelt name."""

from collections.abc import Iterable
from difflib import get_close_matches


def closest(word: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    by_lower_case = {name.lower(): name for name in known}
    found = get_close_matches(word[:100].lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[found[0]] if found else None


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Empty if nothing is close."""
    name = closest(word, known)
    return f"did you mean {name}?" if name else ""
