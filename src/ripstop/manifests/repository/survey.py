"""Finds what includes what in a folder, without rendering anything."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from ripstop.manifests.files import MAX_FILE_BYTES, search
from ripstop.manifests.repository import entry_points, helm
from ripstop.manifests.repository.kustomize import Kustomizations
from ripstop.manifests.repository.targets import (
    CHART,
    KUSTOMIZATION_NAMES,
    Checkout,
    Json,
    Target,
    dig,
    mappings_in,
    text_of,
    without_definitions,
)

ENVIRONMENT_FOLDERS = ("overlays", "overlay", "environments", "envs", "env", "clusters")
_SAMPLE_FOLDERS = re.compile(
    r"tests?|testdata|e2e|fixtures|docs?|examples?|samples?|extras|experimental|hack|vendor"
    r"|node_modules"
)
_POLICY = re.compile(rb"""(?m)^[ {]*"?kind"?: *["']?\w*NetworkPolicy\b""")


@dataclass
class Root:
    """A target that nothing else includes."""

    target: Target
    anchor: Path
    """The file that makes it a target."""
    files: set[Path] = field(default_factory=set)
    """All that it leads to."""
    bases: set[Path] = field(default_factory=set)
    """The folders of the kustomizations among those, without components."""
    deploys: bool = False
    """It holds an object of Flux or Argo CD that points into the checkout."""
    is_sample: bool = False
    environment: str = ""

    @property
    def folder(self) -> Path:
        return self.anchor.parent if self.target.path == self.anchor else self.target.path

    @property
    def is_plain(self) -> bool:
        return self.target.path == self.anchor and not self.deploys


class Survey:
    def __init__(self, checkout: Checkout, kustomizations: Kustomizations) -> None:
        self.checkout, self.kustomizations = checkout, kustomizations
        found = search(checkout.top, also=KUSTOMIZATION_NAMES)
        self.files = [file for file in found if not checkout.excludes(file)]
        self.policy_files: set[Path] = set()
        self._items: dict[Path, list[Json]] = {}
        for file in self.files:
            for item in self._items_in(file):
                if item.get("kind") == "GitRepository":
                    checkout.urls[dig(item, "metadata.name", "")] = dig(item, "spec.url", "")
        self.roots = self._roots()

    def _items_in(self, file: Path) -> list[Json]:
        """Its objects, if it may hold an entry point. A bad file is refused if it is deployed."""
        if file not in self._items:
            try:
                data = file.read_bytes() if file.stat().st_size <= MAX_FILE_BYTES else b""
            except OSError:
                data = b""
            if _POLICY.search(data):
                self.policy_files.add(file)
            is_worth_parsing = entry_points.may_be_in(data)
            self._items[file] = (
                list(mappings_in(without_definitions(text_of(file)))) if is_worth_parsing else []
            )
        return self._items[file]

    def _targets_in(self, file: Path) -> list[Target]:
        made = (entry_points.targets_of(item, self.checkout) for item in self._items_in(file))
        return [each for targets in made for each in targets if isinstance(each, Target)]

    def _roots(self) -> list[Root]:
        candidates = [self.follow(target, anchor) for target, anchor in self._candidates()]
        # What includes something reaches more than it, or as much if they include each other.
        candidates.sort(key=lambda root: (root.is_sample, -len(root.files), not root.target.owner))
        roots: list[Root] = []
        covered: set[Path] = set()
        for root in candidates:
            if root.anchor not in covered:
                roots.append(root)
                covered |= root.files
        return sorted(roots, key=lambda root: root.anchor)

    def _candidates(self) -> list[tuple[Target, Path]]:
        charts = {f.parent for f in self.files if f.name == CHART}
        built = {f.parent for f in self.files if f.name in KUSTOMIZATION_NAMES}
        built = {folder for folder in built if self.kustomizations.of(folder)}
        found = []
        for file in self.files:
            above = set(file.parents)
            if above & charts - {file.parent if file.name == CHART else None}:
                continue
            if file.name == CHART:
                if not helm.is_library(file.parent):
                    found.append((Target(file.parent), file))
            elif file.name in KUSTOMIZATION_NAMES and file.parent in built:
                kustomization = self.kustomizations.of(file.parent)
                if kustomization and not kustomization.is_component:
                    found.append((Target(file.parent), file))
            elif not above & built:
                found.append((Target(file), file))
            # An entry point that deploys its own folder says how that folder is read.
            own = (each for each in self._targets_in(file) if each.path in above)
            found += [(each, file) for each in own if file in self.follow(each, each.path).files]
        return found

    def follow(self, target: Target, anchor: Path) -> Root:
        root = Root(target, anchor, {anchor}, deploys=bool(target.owner))
        self._classify(root)
        waiting, seen = [target], set()
        while waiting:
            if (target := waiting.pop()).identity in seen:
                continue
            seen.add(target.identity)
            for file in self._files_of(target, root):
                root.files.add(file)
                found = self._targets_in(file)
                root.deploys |= bool(found)
                waiting += found
        return root

    def _files_of(self, target: Target, root: Root) -> list[Path]:
        """Notes in the root what only goes into a rendering, such as a patch."""
        if target.is_chart:
            root.files.update(search(target.path))
            return []
        paths = entry_points.resources_of(target)
        paths += map(Path, target.overlay.get("components", ()))
        for kustomization in self.kustomizations.under(paths):
            root.files.add(kustomization.file)
            for other in kustomization.other_files:
                root.files.update(search(other) if other.is_dir() else [other])
            if not kustomization.is_component:
                root.bases.add(kustomization.file.parent)
            paths += kustomization.includes
        return [path for path in paths if not path.is_dir()]

    def _classify(self, root: Root) -> None:
        top = self.checkout.top
        parts = root.folder.relative_to(top).parts if root.folder.is_relative_to(top) else ()
        for above, name in zip((top.name, *parts), parts, strict=False):
            if above in ENVIRONMENT_FOLDERS:
                root.environment = root.environment or name
            elif _SAMPLE_FOLDERS.fullmatch(name):
                root.is_sample = True
