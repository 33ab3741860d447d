"""A document as a tree with lines, whose scalars stay text until a field gives them a type."""

import math
import re
from collections.abc import Iterator
from typing import Any

MAX_DEPTH = 64

_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_BOOLEANS = {"true": True, "True": True, "TRUE": True}
_BOOLEANS |= {"false": False, "False": False, "FALSE": False}
_NUMBER = re.compile(
    r"(?P<int>-?(0|[1-9][0-9]{0,18}))|(?P<octal>0[0-7]{1,9})|-?[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?"
)
_TEXT_MAPS = frozenset(("labels", "matchLabels", "annotations", "nodeSelector"))


class TreeError(Exception):
    def __init__(self, message: str, cure: str, line: int = 0) -> None:
        self.message = message
        self.cure = cure
        self.line = line


class Node:
    """`plain` marks a scalar written without quotes, which may be a number, boolean or null.

    The line of a mapping's value is that of its key.
    """

    __slots__ = ("line", "plain", "value")

    def __init__(
        self, value: "str | list[Node] | dict[str, Node]", line: int, plain: bool = False
    ) -> None:
        self.value = value
        self.line = line
        self.plain = plain

    @property
    def is_null(self) -> bool:
        return self.plain and self.value in _NULLS


def text_at(node: Node | None, *path: str) -> str:
    """Empty if there is no scalar there."""
    for name in path:
        node = node.value.get(name) if node and isinstance(node.value, dict) else None
    return node.value if node and isinstance(node.value, str) and not node.is_null else ""


def objects_in(node: Node | None) -> Iterator[Node]:
    """Unwraps arrays and List kinds. The items of a PodList need not say that they are pods."""
    if node is None or node.is_null:
        return
    if isinstance(node.value, list):
        for item in node.value:
            yield from objects_in(item)
        return
    fields = node.value if isinstance(node.value, dict) else {}
    kind = fields["kind"].value if "kind" in fields else ""
    items = fields.get("items")
    is_list = isinstance(kind, str) and kind.lower().endswith("list")
    if not is_list or items is None or not (items.is_null or isinstance(items.value, list)):
        yield node
        return
    for item in objects_in(items):
        if isinstance(item.value, dict) and (item_kind := str(kind)[:-4]):
            item.value.setdefault("kind", Node(item_kind, item.line))
            if "apiVersion" in fields:
                item.value.setdefault("apiVersion", Node(fields["apiVersion"].value, item.line))
        yield item


def too_deep(line: int) -> TreeError:
    return TreeError(f"values nest more than {MAX_DEPTH} deep", "flatten the document", line)


def from_data(data: object, line: int = 0, depth: int = 0) -> Node:
    if isinstance(data, str):
        return Node(data, line)
    if depth > MAX_DEPTH:
        raise too_deep(line)
    if isinstance(data, dict):
        # Most values are text, and need no call of their own.
        entries = {
            str(k): Node(v, line) if type(v) is str else from_data(v, line, depth + 1)
            for k, v in data.items()
        }
        return Node(entries, line)
    if isinstance(data, list | tuple):
        return Node([from_data(item, line, depth + 1) for item in data], line)
    if data is None:
        return Node("null", line, plain=True)
    if isinstance(data, int | float):
        return Node(repr(data).lower(), line, plain=True)
    raise TreeError(f"a {type(data).__name__} is no JSON value", "pass it as a string", line)


def to_data(node: Node, keep_text: bool = False) -> Any:
    value = node.value
    if isinstance(value, dict):
        return {k: to_data(v, keep_text or k in _TEXT_MAPS) for k, v in value.items()}
    if isinstance(value, list):
        return [to_data(item) for item in value]
    if not node.plain:
        return value
    if value in _NULLS:
        return None
    return value if keep_text else _typed(value)


def _typed(text: str) -> object:
    number = _NUMBER.fullmatch(text)
    if not number:
        return _BOOLEANS.get(text, text)
    if number["int"]:
        return int(text)
    if number["octal"]:
        return int(text, 8)
    # A version such as 1.10 would lose a digit as a number.
    real = float(text)
    return real if math.isfinite(real) and repr(real) == text else text
