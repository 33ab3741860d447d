"""YAML and JSON text to trees.

This works on the parser's events, because PyYAML's own loaders drop the lines, let a repeated
key replace the first, and read `no` as false and `22:25` as 1345.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from ripstop.manifests.problems import RENDER_IT, Problem, quoted
from ripstop.manifests.tree import MAX_DEPTH, Node, TreeError, too_deep
from ripstop.policy.base import Origin

MAX_ALIAS_VALUES = 250_000

_Loader: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_STANDARD_TAG = "tag:yaml.org,2002:"
_DOCUMENT_START = re.compile(r"^(?=---(?:\s|$))", re.MULTILINE)
_TEMPLATE_LINE = re.compile(r"""^[^#\n"']*?(\{\{|\{%)""", re.MULTILINE)
_SURROGATE_PAIR = re.compile(r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)
_BLANK = re.compile(r"\s*")
_QUOTE_IT = "put the whole value between double quotes"
_SYNTAX_CURES = (
    (r"^```", "remove the Markdown fence"),
    (r"^(<{7}|={7}|>{7})", "resolve the merge conflict"),
    (r"^[ \t]*(//|/\*)", "remove the comment, or start it with #"),
    (r"\xa0", "replace the no-break spaces with plain ones"),
    (r": +!", f"a value that starts with ! needs quotes: {_QUOTE_IT}"),
    (r"^ *\t", "indent with spaces, not tabs"),
)


@dataclass(slots=True)
class Tree:
    """One document. It has no root if it could not be read."""

    root: Node | None = None
    problems: list[Problem] = field(default_factory=list)


class _TooManyAliases(TreeError):
    """Ends the reading of the file."""


def read_trees(text: str, file: str) -> Iterator[Tree]:
    builder = _Builder(file)
    done = 0
    try:
        for tree in builder.documents(text, first_line=1):
            done += 1
            yield tree
    except _TooManyAliases as error:
        yield Tree(None, [Problem(Origin(file, error.line), "", error.message, error.cure)])
    except (yaml.YAMLError, TreeError):
        # The parser cannot go on after an error, so it gets the rest piece by piece.
        yield from _read_pieces(text, _Builder(file), skip=done)


def _read_pieces(text: str, builder: "_Builder", skip: int) -> Iterator[Tree]:
    line = 1
    for written in _json_values(text) or _DOCUMENT_START.split(text):
        piece = _SURROGATE_PAIR.sub(_join_surrogates, written)
        try:
            for tree in builder.documents(piece, line):
                if (skip := skip - 1) < 0:
                    yield tree
        except (yaml.YAMLError, TreeError) as error:
            yield Tree(None, [_explain(error, piece, Origin(builder.file, line))])
            if isinstance(error, _TooManyAliases):
                return
        line += piece.count("\n")


def _json_values(text: str) -> list[str]:
    """Splits JSON values that follow one another, as jq prints them. Empty for other text."""
    pieces = []
    start = 0
    decoder = json.JSONDecoder()
    try:
        while (blank := _BLANK.match(text, start)) and blank.end() < len(text):
            _, end = decoder.raw_decode(text, blank.end())
            pieces.append(text[start:end].replace("\t", " "))
            start = end
    except (ValueError, RecursionError):
        return []
    return pieces


def _join_surrogates(match: re.Match[str]) -> str:
    """JSON writes an emoji as two escapes, which the YAML parser refuses."""
    return match[0] if match[0] == "\\\\" else str(json.loads(f'"{match[0]}"'))


def _explain(error: Exception, text: str, start: Origin) -> Problem:
    def at(offset: int, message: str, cure: str) -> Problem:
        return Problem(Origin(start.file, start.line + offset), "", message, cure)

    if "{" in text and (template := _TEMPLATE_LINE.search(text)):
        offset = text.count("\n", 0, template.start())
        return at(offset, "this is an unrendered template", RENDER_IT)
    if isinstance(error, yaml.MarkedYAMLError) and "nesting depth" in str(error.problem):
        error = too_deep(start.line + (error.problem_mark.line if error.problem_mark else 0))
    if isinstance(error, TreeError):
        return at(error.line - start.line, error.message, error.cure)
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        control = re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", text)
        offset = text.count("\n", 0, control.start()) if control else 0
        return at(offset, "this is not text: it holds a control character", "remove that")
    lines = text.split("\n")
    offset = min(error.problem_mark.line, len(lines) - 1)
    nearby = "\n".join(lines[max(offset - 2, 0) : offset + 1])
    cure = next((cure for sign, cure in _SYNTAX_CURES if re.search(sign, nearby, re.MULTILINE)), "")
    if not cure:
        cure = "check the indentation, brackets and quotes here and just above"
        if error.context_mark and error.context_mark.line != offset:
            cure += f"; the part in question starts on line {start.line + error.context_mark.line}"
    return at(offset, f"not valid YAML or JSON: {error.problem}", cure)


class _Builder:
    def __init__(self, file: str) -> None:
        self.file = file
        self.alias_budget = MAX_ALIAS_VALUES

    def documents(self, text: str, first_line: int) -> Iterator[Tree]:
        self.next_event = _Loader(text).get_event
        self.first_line = first_line
        while event := self.next_event():
            if isinstance(event, yaml.DocumentStartEvent):
                self.anchors: dict[str, Node] = {}
                self.tree = Tree()
                self.tree.root = self.node(self.next_event(), 0)
                yield self.tree

    def node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + self.first_line
        kind = type(event)
        if kind is yaml.ScalarEvent:
            node = Node(event.value, line, not event.style)
        elif kind is yaml.AliasEvent:
            if event.anchor not in self.anchors:
                message = f"the alias *{event.anchor} has no anchor before it"
                raise TreeError(message, f"define &{event.anchor} earlier in this document", line)
            return self.copy(self.anchors[event.anchor], depth, line)
        elif depth >= MAX_DEPTH:
            raise too_deep(line)
        elif kind is yaml.MappingStartEvent:
            node = Node(self.mapping(depth + 1), line)
        else:
            items = []
            while type(item := self.next_event()) is not yaml.SequenceEndEvent:
                items.append(self.node(item, depth + 1))
            node = Node(items, line)
        if event.tag:
            self.apply_tag(event.tag, node)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def mapping(self, depth: int) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        while type(event := self.next_event()) is not yaml.MappingEndEvent:
            key = self.node(event, depth)
            name = key.value
            if not isinstance(name, str):
                raise TreeError("a key is a list or mapping", "use a plain name", key.line)
            value = self.node(self.next_event(), depth)
            value.line = key.line
            if name == "<<" and key.plain:
                merged = self.merge(value) | merged
            elif name in entries:
                if isinstance(value.value, str) and value.value == entries[name].value:
                    continue  # Charts often repeat a label, and either reading is the same.
                cure = "merge the two into one" if depth > 1 else "put --- between documents"
                message = f"the key {quoted(name)} is already given on line {entries[name].line}"
                self.report(key.line, message, cure)
            else:
                entries[name] = value
        return merged | entries if merged else entries

    def merge(self, source: Node) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        for part in reversed(source.value) if isinstance(source.value, list) else [source]:
            if not isinstance(part.value, dict):
                raise TreeError("<< merges only mappings", "give it an alias of one", source.line)
            merged.update(part.value)
        return merged

    def copy(self, node: Node, depth: int, line: int) -> Node:
        """An alias is a copy, since its two places may give it different types."""
        value = node.value
        self.alias_budget -= 1 + (len(value) // 64 if isinstance(value, str) else 0)
        if self.alias_budget < 0:
            message = f"aliases expand to more than {MAX_ALIAS_VALUES:,} values"
            raise _TooManyAliases(message, "use fewer aliases, or split the file", line)
        if depth > MAX_DEPTH:
            raise too_deep(line)
        if isinstance(value, dict):
            self.alias_budget -= sum(map(len, value)) // 64
            value = {key: self.copy(item, depth + 1, line) for key, item in value.items()}
        elif isinstance(value, list):
            value = [self.copy(item, depth + 1, line) for item in value]
        return Node(value, line, node.plain)

    def apply_tag(self, tag: str, node: Node) -> None:
        if tag == _STANDARD_TAG + "str":
            node.plain = False
        elif not tag.startswith(_STANDARD_TAG):
            self.report(node.line, f"YAML reads {quoted(tag)} as a tag, not as text", _QUOTE_IT)

    def report(self, line: int, message: str, cure: str) -> None:
        self.tree.problems.append(Problem(Origin(self.file, line), "", message, cure))
