"""Typed access to a tree.

A read that fails notes a problem and returns a harmless value, so that one run finds every
error. The object that is built from such values is thrown away.
"""

import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from ripstop.manifests.problems import Problem, quoted, unrendered
from ripstop.manifests.tree import Node
from ripstop.plumbing.sharing import shared
from ripstop.policy.base import Origin
from ripstop.policy.spelling import did_you_mean

T = TypeVar("T")
Readers = Mapping[str, tuple[str, Callable[["Field"], object]]]
"""By the name of a field: the attribute that it gives, and what reads it."""

_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})(\.0+)?")
_REAL = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_BOOLEANS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(
    ("false", "no", "off"), False
)


class Field:
    """A place in a document, which may be empty. A null counts as absent, as in Kubernetes."""

    __slots__ = ("failed", "file", "name", "node", "parent", "problems")

    def __init__(
        self,
        node: Node | None,
        file: str,
        problems: list[Problem],
        parent: "Field | None" = None,
        name: str | int = "",
    ) -> None:
        self.node = node
        self.file = file
        self.problems = problems
        self.parent = parent
        self.name = name
        self.failed = False

    def __bool__(self) -> bool:
        return self.node is not None and not self.node.is_null

    def __getitem__(self, name: str) -> "Field":
        entries = self.node and self.node.value
        node = entries.get(name) if type(entries) is dict else self.mapping().get(name)
        return Field(node, self.file, self.problems, self, name)

    @property
    def origin(self) -> Origin:
        if self.node is None and self.parent is not None:
            return self.parent.origin
        return shared(Origin(self.file, self.node.line if self.node else 0))

    @property
    def path(self) -> str:
        above = self.parent.path if self.parent is not None else ""
        if isinstance(self.name, int):
            return f"{above}[{self.name}]"
        return f"{above}.{self.name[:80]}" if above else self.name[:80]

    def error(self, message: str, cure: str, *, unsupported: bool = False) -> None:
        """Only the first problem of a field is told, and none for what a bad field lacks."""
        if self.is_accounted_for():
            return
        self.failed = True
        value = self.node and self.node.value
        if isinstance(value, str):
            message, cure = unrendered(value) or (message, cure)
        self.problems.append(Problem(self.origin, self.path, message, cure, unsupported))

    def is_accounted_for(self) -> bool:
        if self.failed or self.node is not None or self.parent is None:
            return self.failed
        return self.parent.is_accounted_for()

    def unsupported(self, what: str) -> None:
        cure = "remove it, or offline go on without this document with --skip-unsupported"
        self.error(f"Ripstop cannot enforce {what}", cure, unsupported=True)

    def required(self, example: str) -> "Field":
        if not self or (self.node and self.node.value == ""):
            self.error("is missing", f"add it, as in {self.name}: {example}")
        return self

    def mapping(self) -> dict[str, Node]:
        if self.node and isinstance(self.node.value, dict):
            return self.node.value
        if self.node and self:
            self.wrong_shape("a mapping", "write it as key: value lines, without a leading -")
        return {}

    def fold_case(self, *names: str) -> "Field":
        """Takes these keys in any letter case, as calicoctl does."""
        entries = self.mapping()
        for key in [key for key in entries if key not in names]:
            name = next((name for name in names if name.lower() == key.lower()), None)
            if name in entries:
                self[key].error(f"is given twice, also as {name}", "merge the two into one")
            if name:
                entries.setdefault(name, entries.pop(key))
        return self

    def only(self, *names: str) -> "Field":
        """Refuses other keys: a misspelt condition that was ignored would widen its rule."""
        if not self.mapping().keys() - names:
            return self
        for name in self.fold_case(*names).mapping():
            if name not in names:
                cure = did_you_mean(name, names) or f"the fields here are {', '.join(names)}"
                field = self[name]
                self.problems.append(Problem(field.origin, field.path, "unknown field", cure))
        return self

    def one_of(self, *names: str) -> "Field":
        """The single field that is set, where there must be exactly one."""
        given = [name for name in self.only(*names).mapping() if self[name]]
        if len(given) != 1:
            cure = "give exactly one of " + ", ".join(names)
            self.error(f"has {' and '.join(given) or 'nothing in it'}", cure)
        return self[given[0] if given else names[0]]

    def given(self, readers: Readers) -> dict[str, Any]:
        """Reads those of the fields that are there, each to its attribute. Most are absent."""
        entries = self.mapping()
        return {
            attribute: read(self[name])
            for name, (attribute, read) in readers.items()
            if name in entries
        }

    def entries(self) -> list[tuple[str, "Field"]]:
        return [(name, self[name]) for name in self.mapping()]

    def items(self) -> list["Field"]:
        if self.node and isinstance(self.node.value, list):
            nodes = enumerate(self.node.value)
            return [Field(node, self.file, self.problems, self, index) for index, node in nodes]
        if self.node and self:
            self.wrong_shape("a list", "start each item with -, or put them between [ and ]")
        return []

    def scalar(self) -> str | None:
        if not self.node or self.node.is_null:
            if isinstance(self.name, int):
                self.error("is empty", "give the item a value, or remove it")
            return None
        if isinstance(self.node.value, str):
            return self.node.value
        self.wrong_shape("a single value", "write one value, in quotes if it holds : or brackets")
        return None

    def text(self, default: str = "") -> str:
        """Just as it was typed, even if it looks like a number."""
        node = self.node
        if node and not node.plain and type(node.value) is str:
            return node.value or default
        text = self.scalar()
        if text is None:
            return default
        self.normalize(text)
        return text or default

    def matching(self, pattern: re.Pattern[str], what: str, cure: str) -> str:
        text = self.text()
        if (text or isinstance(self.name, int)) and not pattern.fullmatch(text):
            self.error(f"{quoted(text)} is not {what}", cure)
        return text

    def choice(self, options: Mapping[str, T], default: T) -> T:
        """Any letter case will do."""
        text = self.text().strip()
        if not text and not isinstance(self.name, int):
            return default
        if text in options:
            self.normalize(text)
            return options[text]
        for name, option in options.items():
            if name.lower() == text.lower():
                self.normalize(name)
                return option
        self.error(f"{quoted(text)} is not allowed here", f"use {_either(options)}")
        return default

    def word(self, options: Collection[str], default: str) -> str:
        return self.choice({option: option for option in options}, default)

    def integer(self, low: int, high: int) -> int | None:
        text = self.scalar()
        if text is None:
            return None
        digits = text.strip()
        if _INTEGER.fullmatch(digits) and low <= (number := int(digits.split(".")[0])) <= high:
            self.normalize(str(number), plain=True)
            return number
        cure = f"use a whole number from {low} to {high}"
        if digits.startswith("0") and digits != "0":
            cure += ", with no leading zero, which Kubernetes would read as octal"
        self.error(f"{quoted(text)} is not allowed here", cure)
        return None

    def real(self) -> float | None:
        text = self.scalar()
        if text is None:
            return None
        if not _REAL.fullmatch(text.strip()) or not math.isfinite(number := float(text)):
            self.error(f"{quoted(text)} is not a number", "write one such as 100 or 100.5")
            return None
        self.normalize(repr(number).removesuffix(".0"), plain=True)
        return number

    def boolean(self) -> bool:
        text = self.scalar()
        if text is None:
            return False
        value = _BOOLEANS.get(text.strip().lower())
        if value is None:
            self.error(f"{quoted(text)} is neither true nor false", "write one of the two")
            return False
        self.normalize(str(value).lower(), plain=True)
        return value

    def normalize(self, text: str, *, plain: bool = False) -> None:
        """Sets the canonical form in which the value is written back."""
        if self.node:
            self.node.value, self.node.plain = text, plain

    def wrong_shape(self, wanted: str, cure: str) -> None:
        value = self.node.value if self.node else ""
        shapes = {dict: "a mapping", list: "a list"}
        found = quoted(value) if isinstance(value, str) else shapes[type(value)]
        self.error(f"is {found}, but must be {wanted}", cure)


def _either(options: Collection[str]) -> str:
    *others, last = options
    return f"{', '.join(others)} or {last}" if others else last
