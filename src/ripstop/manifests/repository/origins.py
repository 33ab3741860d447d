"""Gives rendered objects the file and the lines that they came from."""

from collections.abc import Iterator
from pathlib import Path

from ripstop.manifests.repository.targets import text_of, without_definitions
from ripstop.manifests.tree import Node, objects_in, text_at, to_data
from ripstop.manifests.yaml_reader import read_trees


def walk(node: Node) -> Iterator[Node]:
    yield node
    if not isinstance(node.value, str):
        for child in node.value.values() if isinstance(node.value, dict) else node.value:
            yield from walk(child)


def set_line(node: Node, line: int) -> None:
    for each in walk(node):
        each.line = line


def sources_in(file: Path) -> list[Node]:
    text = without_definitions(text_of(file))
    return [node for tree in read_trees(text, "") for node in objects_in(tree.root)]


def take_lines(rendered: Node, sources: list[Node]) -> None:
    """From the source of the same kind whose name, but for a prefix and a suffix, is the same."""
    name = text_at(rendered, "metadata", "name")
    namespace = text_at(rendered, "metadata", "namespace")

    def likeness(source: Node) -> tuple[int, bool]:
        own = text_at(source, "metadata", "name")
        return len(own) * (own in name), text_at(source, "metadata", "namespace") == namespace

    alike = [each for each in sources if text_at(each, "kind") == text_at(rendered, "kind")]
    _copy_lines(rendered, max(alike, key=likeness, default=None), 0)


def _copy_lines(node: Node, source: Node | None, outer_line: int) -> None:
    """What a patch added has the line of what it was added to."""
    if source is None or type(source.value) is not type(node.value):
        set_line(node, source.line if source else outer_line)
        return
    node.line = source.line
    if isinstance(node.value, dict) and isinstance(source.value, dict):
        for key, child in node.value.items():
            _copy_lines(child, source.value.get(key), node.line)
    elif isinstance(node.value, list) and isinstance(source.value, list):
        in_step = len(node.value) == len(source.value)
        written = [] if in_step else list(map(to_data, source.value))
        for index, child in enumerate(node.value):
            if in_step:
                _copy_lines(child, source.value[index], node.line)
            else:
                data = to_data(child)
                same = source.value[written.index(data)] if data in written else None
                _copy_lines(child, same, node.line)
