"""An earlier version of a document, kept as its difference from the next one.

A difference is a list of pieces. Each is new text, or the start and end of a stretch of the later
version's body. It knows nothing of kinds, and gives the earlier text back exactly. It does not rest
on the later one's file and lines, which 0.1.0 rewrites with no record.
"""

import hashlib
import json
import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate

MIN_DOCUMENT_SIZE = 1024
"""A shorter document is kept whole."""

# A value of a JSON list or mapping, or a line of a JSON string.
_TOKEN = re.compile(r"[^,\\]*(?:,|\\.?|$)", re.DOTALL)
_START = '{"difference":'
_Piece = str | list[int]


def as_difference(earlier: str, later: str) -> str:
    """What stands for the earlier one. That is itself, unless a difference saves half."""
    if len(earlier) < MIN_DOCUMENT_SIZE or not later:
        return earlier
    (place, old), (_, new) = _split(earlier), _split(later)
    most = min(len(old), len(new))
    head = _longest(most, lambda size: old.startswith(new[:size]))
    tail = _longest(most - head, lambda size: old.endswith(new[len(new) - size :]))
    end = len(new) - tail
    middle = _pieces(old[head : len(old) - tail], new[head:end], head)
    pieces = [place, [0, head], *middle, [end, len(new)]]
    stored = {"difference": pieces, "sha256": _digest(earlier)}
    text = json.dumps(stored, separators=(",", ":"))
    return text if len(text) < len(earlier) // 2 else earlier


def is_difference(text: str) -> bool:
    return text.startswith(_START)


def restored(later: str, differences: Sequence[str]) -> str:
    """Steps back from a whole version, by the differences in their order. Raises `ValueError`."""
    stored = None
    for stored in map(json.loads, differences):
        pieces: list[_Piece] = stored["difference"]
        _, body = _split(later)
        later = "".join([p if isinstance(p, str) else body[p[0] : p[1]] for p in pieces])
    if stored and stored["sha256"] != _digest(later):
        raise ValueError("the difference is from another version")
    return later


def _split(document: str) -> tuple[str, str]:
    """Where it was written, and its body."""
    start = max(0, document.find('"body":'))
    return document[:start], document[start:]


def _longest(most: int, is_shared: Callable[[int], bool]) -> int:
    return bisect_left(range(1, most + 1), True, key=lambda size: not is_shared(size))


def _pieces(earlier: str, later: str, offset: int) -> list[_Piece]:
    """In one pass: a stretch goes on while it can, and else starts anew where the token is."""
    tokens = _TOKEN.findall(later)
    starts = dict(zip(tokens, accumulate(map(len, tokens), initial=0), strict=False))
    pieces: list[_Piece] = []
    new: list[str] = []
    stretch: list[int] = []
    for token in filter(None, _TOKEN.findall(earlier)):
        if stretch and later.startswith(token, stretch[1] - offset):
            stretch[1] += len(token)
        elif token in starts:
            stretch = [offset + starts[token], offset + starts[token] + len(token)]
            pieces += ["".join(new), stretch]
            new = []
        else:
            new.append(token)
            stretch = []
    return [piece for piece in (*pieces, "".join(new)) if piece]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
