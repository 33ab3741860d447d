"""Loads files into documents, and collects all their problems."""

import gc
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ripstop.manifests import unread
from ripstop.manifests.document import Document, read_document
from ripstop.manifests.fields import Field
from ripstop.manifests.files import Source, decode, find_sources
from ripstop.manifests.kinds import identify
from ripstop.manifests.problems import ManifestError, Problem
from ripstop.manifests.tree import Node
from ripstop.manifests.yaml_reader import Tree, read_trees
from ripstop.policy.base import Key, Origin
from ripstop.policy.cluster import Cluster

OTHER_FILES = "other file"


@dataclass
class Manifests:
    documents: list[Document] = field(default_factory=list)
    ignored: Counter[str] = field(default_factory=Counter)
    """How many documents of each kind filter no traffic."""
    skipped: list[Problem] = field(default_factory=list)
    """Why documents were left out under `skip_unsupported`."""
    files: list[str] = field(default_factory=list)
    unread: list[Problem] = field(default_factory=list)
    """What was passed over, but looks as if it should have changed the result."""

    def cluster(self) -> Cluster:
        return Cluster(document.object for document in self.documents)


def load(*paths: str | os.PathLike[str], skip_unsupported: bool = False) -> Manifests:
    """Reads files, folders and `-` together. Raises one `ManifestError` with all the problems."""
    loader = _Loader(skip_unsupported)
    with _no_cycle_collection():
        for path in dict.fromkeys(paths):
            with loader.collecting():
                for source in find_sources(path):
                    with loader.collecting():
                        loader.add_source(source)
    return loader.result()


def loads(text: str | bytes, file: str = "<text>", *, skip_unsupported: bool = False) -> Manifests:
    loader = _Loader(skip_unsupported)
    with _no_cycle_collection():
        loader.add_file(text, file, asked_for=True)
    return loader.result()


@contextmanager
def _no_cycle_collection() -> Iterator[None]:
    """Reading makes many objects and no cycles; the collector would walk them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Loader:
    def __init__(self, skip_unsupported: bool) -> None:
        self.skip_unsupported = skip_unsupported
        self.manifests = Manifests()
        self.by_key: dict[Key, Document] = {}
        self.problems: list[Problem] = []
        self.trees_seen = 0

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except ManifestError as error:
            self.problems += error.problems

    def result(self) -> Manifests:
        if self.problems:
            raise ManifestError(dict.fromkeys(self.problems))
        self.manifests.documents = list(self.by_key.values())
        return self.manifests

    def add_source(self, source: Source) -> None:
        before = self.trees_seen, len(self.problems)
        self.add_file(source.read(), source.name, source.asked_for)
        if before == (self.trees_seen, len(self.problems)) and source.is_pipe:
            cure = "did the command before the pipe fail?"
            self.problems.append(Problem(Origin(source.name), "", "holds no manifests", cure))

    def add_file(self, data: str | bytes, file: str, asked_for: bool) -> None:
        self.manifests.files.append(file)
        start = len(self.problems)
        # A folder may hold a chart's values, or other data. But beside a manifest, or in a file
        # that was named, a document with no kind is more likely a stray part of a policy.
        strays: list[Tree] = []
        has_manifests = asked_for
        for tree in read_trees(decode(data, file), file):
            if tree.root:
                self.manifests.unread += unread.kustomize_changes(tree.root, file)
            if tree.root is None or _looks_like_manifests(tree.root):
                has_manifests = True
                self.add_tree(tree, file)
            elif not tree.root.is_null:
                strays.append(tree)
        if has_manifests:
            for tree in strays:
                self.add_tree(tree, file)
        elif strays:
            self.manifests.ignored[OTHER_FILES] += 1
        self.problems[start:] = sorted(self.problems[start:], key=lambda p: p.origin.line)

    def add_tree(self, tree: Tree, file: str) -> None:
        is_read = [self.add_object(Field(node, file, [])) for node in _objects(tree.root)]
        self.trees_seen += bool(tree.root and not tree.root.is_null)
        if any(is_read) or not is_read:
            self.problems += tree.problems

    def add_object(self, root: Field) -> bool:
        """False if it is ignored."""
        if not root.node or not isinstance(root.node.value, dict):
            root.error("this is not a manifest", "start it with apiVersion, kind and metadata")
        kind = None if root.problems else identify(root)
        document = kind and read_document(kind, root)
        if not kind and not root.problems:
            unread.refuse_wrapped_policies(root)
        if document:
            self.add_document(document)
            if kind and not kind.strict:
                self.manifests.unread += unread.stray_metadata(root)
            elif kind and kind.name.endswith("KubernetesNetworkPolicy"):
                self.manifests.unread += unread.blank_rules(root)
        elif not root.problems:
            self.manifests.ignored[root["kind"].text()] += 1
            return False
        elif self.skip_unsupported and all(problem.unsupported for problem in root.problems):
            self.manifests.skipped += root.problems
        else:
            self.problems += root.problems
        return True

    def add_document(self, document: Document) -> None:
        first = self.by_key.setdefault(document.key, document)
        if first.object != document.object:
            message = f"a different {document.key} is already defined at {first.origin}"
            cure = "rename or remove one of the two"
            self.problems.append(Problem(document.origin, "metadata.name", message, cure))


def _looks_like_manifests(node: Node) -> bool:
    if isinstance(node.value, list):
        return any(map(_looks_like_manifests, node.value))
    if not isinstance(node.value, dict):
        return False
    keys = {key.strip().lower() for key in node.value}
    return "spec" in keys or len(keys & {"apiversion", "kind", "metadata", "items"}) > 1


def _objects(node: Node | None) -> Iterator[Node]:
    """Unwraps arrays and List kinds. The items of a PodList need not say that they are pods."""
    if node is None or node.is_null:
        return
    if isinstance(node.value, list):
        for item in node.value:
            yield from _objects(item)
        return
    fields = node.value if isinstance(node.value, dict) else {}
    kind = fields["kind"].value if "kind" in fields else ""
    items = fields.get("items")
    is_list = isinstance(kind, str) and kind.lower().endswith("list")
    if not is_list or items is None or not (items.is_null or isinstance(items.value, list)):
        yield node
        return
    for item in _objects(items):
        if isinstance(item.value, dict) and (item_kind := str(kind)[:-4]):
            item.value.setdefault("kind", Node(item_kind, item.line))
            if "apiVersion" in fields:
                item.value.setdefault("apiVersion", Node(fields["apiVersion"].value, item.line))
        yield item
