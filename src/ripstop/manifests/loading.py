"""Loads files into documents, and collects all their problems."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict, Unpack

from ripstop.manifests import unread
from ripstop.manifests.api_server import rejected_forms
from ripstop.manifests.document import Document, read_document
from ripstop.manifests.fields import Field
from ripstop.manifests.files import Source, decode, find_sources
from ripstop.manifests.kinds import identify
from ripstop.manifests.policy_makers import refuse_made_policies
from ripstop.manifests.problems import ManifestError, Problem, quoted
from ripstop.manifests.repository import entry_points, unrendered
from ripstop.manifests.repository.folder import Folder, Selection, folder_of
from ripstop.manifests.repository.targets import Checkout, Unrendered
from ripstop.manifests.tree import Node, objects_in, text_at, to_data
from ripstop.manifests.yaml_reader import Tree, read_trees
from ripstop.plumbing.clock import now_ms
from ripstop.plumbing.garbage import no_cycle_collection
from ripstop.policy.bans import Ban
from ripstop.policy.base import Key, Origin
from ripstop.policy.cluster import Cluster
from ripstop.policy.facts import HostFacts
from ripstop.policy.stateful_sets import with_pods_apart

OTHER_FILES = "other file"


class ReadOptions(TypedDict, total=False):
    skip_unsupported: bool
    environment: str | Sequence[str]
    namespace: str
    """For objects that name none."""
    exclude: Sequence[str]
    fetch: bool
    """kustomize may fetch remote resources and charts."""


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
    unrendered: list[Unrendered] = field(default_factory=list)
    rejected: list[Problem] = field(default_factory=list)
    """What was read, though an API server would refuse it."""
    selections: list[Selection] = field(default_factory=list)
    """Which part was read of each folder that is not just files."""
    facts: dict[str, HostFacts] = field(default_factory=dict)
    """What the hosts have reported, if the documents are a live cluster's."""
    unjudged: dict[str, str] = field(default_factory=dict)
    """The content of what no verdict takes in, by name, so that a change to it can be told."""

    @property
    def is_complete(self) -> bool:
        return not self.skipped and not self.unrendered

    @property
    def included(self) -> list[Path]:
        """A kustomization's bases may lie outside the paths, and a chart's helpers are not YAML."""
        return sorted(Path(each.folder, name) for each in self.selections for name in each.included)

    def cluster(self) -> Cluster:
        objects = (document.object for document in self.documents)
        return with_pods_apart(Cluster(objects, facts=self.facts))[0]


def load(*paths: str | os.PathLike[str], **options: Unpack[ReadOptions]) -> Manifests:
    """Reads files, folders and `-` together. Raises one `ManifestError` with all the problems."""
    loader = _Loader(options)
    with no_cycle_collection():
        for path in dict.fromkeys(paths):
            with loader.collecting():
                loader.add_path(path)
    unknown = [name for name in loader.environments if name not in loader.found_environments]
    if unknown and not loader.problems:
        names = ", ".join(map(str, paths))
        cure = "give the repository's folder, or leave out --environment"
        message = f"has no such environment as {quoted(unknown[0])}"
        loader.problems.append(Problem(Origin(names), "", message, cure))
    return loader.result()


def loads(text: str | bytes, file: str = "<text>", *, skip_unsupported: bool = False) -> Manifests:
    loader = _Loader({"skip_unsupported": skip_unsupported})
    with no_cycle_collection():
        loader.add_file(text, file, asked_for=True)
    return loader.result()


class _Loader:
    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.skip_unsupported = options.get("skip_unsupported", False)
        self.namespace = options.get("namespace", "")
        self.followed: Collection[int] | None = None
        """The entry points whose targets are read too. None where none is followed."""
        self.checkout: Checkout | None = None
        self.manifests = Manifests()
        self.by_key: dict[Key, Document] = {}
        self.problems: list[Problem] = []
        self.trees_seen = 0
        wanted = options.get("environment") or ()
        self.environments = [wanted] if isinstance(wanted, str) else wanted
        self.found_environments: set[str] = set()
        self.unjudged: dict[str, set[str]] = defaultdict(set)
        """Several things may have one name."""
        self.referable: dict[str, list[Node]] = defaultdict(list)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except ManifestError as error:
            self.problems += error.problems

    def result(self) -> Manifests:
        if self.problems:
            raise ManifestError(dict.fromkeys(self.problems))
        self.manifests.documents = [
            each
            for each in self.by_key.values()
            if not (isinstance(each.object, Ban) and each.object.has_ended(now_ms()))
        ]
        self.manifests.files = list(dict.fromkeys(self.manifests.files))
        self.manifests.unrendered = list(dict.fromkeys(self.manifests.unrendered))
        for each in self.manifests.unrendered:
            nodes = (node for name in each.references for node in self.referable[name])
            inputs = sorted({repr(to_data(node)) for node in nodes})
            self.unjudged[each.name].add("".join([each.content, *inputs]))
        self.manifests.unjudged = {
            name: "\n".join(sorted(contents)) for name, contents in self.unjudged.items()
        }
        return self.manifests

    def add_path(self, path: str | os.PathLike[str]) -> None:
        self.namespace, self.followed = self.options.get("namespace", ""), None
        self.checkout = None
        if not (top := folder_of(path)):
            self.add_sources(find_sources(path))
            return
        folder = Folder(top, self.options.get("exclude", ()), self.options.get("fetch", False))
        self.checkout = folder.checkout
        self.found_environments.update(folder.choose(self.environments))
        if folder.selection:
            self.manifests.selections.append(folder.selection)
        if folder.is_plain:
            self.add_sources(Source(name, Path(name), False) for name in folder.plain_files())
            return
        self.manifests.unread += folder.undeployed()
        for rendered in folder.render(self.namespace):
            self.namespace = rendered.target.namespace
            self.followed = rendered.followed
            self.manifests.unrendered += rendered.unrendered
            for name, content in rendered.unjudged.items():
                self.unjudged[name].add(content)
            for problem in rendered.problems:
                self.add_problems([problem])
            for file, trees in rendered.files:
                self.add_trees(trees, file, asked_for=False)

    def add_sources(self, sources: Iterable[Source]) -> None:
        for source in sources:
            with self.collecting():
                self.add_source(source)

    def add_source(self, source: Source) -> None:
        before = self.trees_seen, len(self.problems)
        self.add_file(source.read(), source.name, source.asked_for)
        if before == (self.trees_seen, len(self.problems)) and source.is_pipe:
            cure = "did the command before the pipe fail?"
            self.problems.append(Problem(Origin(source.name), "", "holds no manifests", cure))

    def add_file(self, data: str | bytes, file: str, asked_for: bool) -> None:
        self.add_trees(read_trees(decode(data, file), file), file, asked_for)

    def add_trees(self, trees: Iterable[Tree], file: str, asked_for: bool) -> None:
        self.manifests.files.append(file)
        start = len(self.problems)
        # A folder may hold a chart's values, or other data. But beside a manifest, or in a file
        # that was named, a document with no kind is more likely a stray part of a policy.
        strays: list[Tree] = []
        has_manifests = asked_for
        for tree in trees:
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
        is_read = [self.add_object(Field(node, file, [])) for node in objects_in(tree.root)]
        self.trees_seen += bool(tree.root and not tree.root.is_null)
        if any(is_read) or not is_read:
            self.problems += tree.problems

    def add_object(self, root: Field) -> bool:
        """False if it is ignored."""
        if not root.node or not isinstance(root.node.value, dict):
            root.error("this is not a manifest", "start it with apiVersion, kind and metadata")
        rejected = rejected_forms(root.node, root.file) if root.node else []
        kind = None if root.problems else identify(root)
        document = kind and read_document(kind, root, self.namespace)
        if not kind and not root.problems:
            self.add_other(root)
        if document:
            self.add_document(document)
            self.manifests.rejected += rejected
            if kind and not kind.strict:
                self.manifests.unread += unread.stray_metadata(root)
            elif kind and kind.name.endswith("KubernetesNetworkPolicy"):
                self.manifests.unread += unread.blank_rules(root)
        elif not root.problems:
            if not _is_entry_point(root.node):
                self.manifests.ignored[root["kind"].text()] += 1
            return False
        else:
            self.add_problems(root.problems)
            if root.node and isinstance(item := to_data(root.node), dict):
                self.unjudged[entry_points.name_of(item)].add(repr(item))
        return True

    def add_other(self, root: Field) -> None:
        assert root.node
        if self.followed is None and _is_entry_point(root.node):
            self.manifests.unrendered.append(
                unrendered.entry_point(to_data(root.node), root.origin, "remote", self.checkout)
            )
        if (kind := text_at(root.node, "kind")) in unrendered.REFERABLE_KINDS:
            self.referable[f"{kind}/{text_at(root.node, 'metadata', 'name')}"].append(root.node)
        if id(root.node) not in (self.followed or ()):
            refuse_made_policies(root)

    def add_problems(self, problems: list[Problem]) -> None:
        """Those of one document."""
        if self.skip_unsupported and all(problem.unsupported for problem in problems):
            self.manifests.skipped += problems
        else:
            self.problems += problems

    def add_document(self, document: Document) -> None:
        first = self.by_key.setdefault(document.key, document)
        if first.object != document.object:
            message = f"a different {document.key} is already defined at {first.origin}"
            cure = "rename or remove one of the two"
            if Path(first.origin.file).parent != Path(document.origin.file).parent:
                cure += ", or leave out one's folder with --exclude"
            self.problems.append(Problem(document.origin, "metadata.name", message, cure))


def _looks_like_manifests(node: Node) -> bool:
    if isinstance(node.value, list):
        return any(map(_looks_like_manifests, node.value))
    if not isinstance(node.value, dict):
        return False
    keys = {key.strip().lower() for key in node.value}
    return "spec" in keys or len(keys & {"apiversion", "kind", "metadata", "items"}) > 1


def _is_entry_point(node: Node | None) -> bool:
    return entry_points.is_entry_point(text_at(node, "apiVersion"), text_at(node, "kind"))
