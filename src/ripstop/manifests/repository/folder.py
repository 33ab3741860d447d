"""One folder that the user named: which part of it is read, and what that renders to."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ripstop.manifests.problems import ManifestError, Problem
from ripstop.manifests.repository import environments
from ripstop.manifests.repository.kustomize import Kustomizations
from ripstop.manifests.repository.rendering import Rendered, Renderer
from ripstop.manifests.repository.survey import Root, Survey
from ripstop.manifests.repository.targets import (
    CHART,
    KUSTOMIZATION_NAMES,
    Checkout,
    kustomization_in,
)
from ripstop.policy.base import Origin


class Selection(NamedTuple):
    """Its paths are relative to the folder."""

    folder: str
    roots: tuple[str, ...]
    included: frozenset[str]
    """The files that the roots lead to, and their kustomizations' folders."""
    left_out: tuple[str, ...]
    """The other folders that hold policies."""


def folder_of(path: str | os.PathLike[str]) -> Path | None:
    """A kustomization's or a chart's own file stands for its folder."""
    given = Path(path)
    if os.fspath(path) in ("", "-"):
        return None
    if os.path.isdir(given):  # noqa: PTH112 - it never raises
        return given
    is_index = given.name in (CHART, *KUSTOMIZATION_NAMES) and given.is_file()
    if is_index and (given.name == CHART or given == kustomization_in(given.parent)):
        return given.parent
    return None


class Folder:
    def __init__(self, path: Path, exclude: Sequence[str], fetch: bool) -> None:
        self.checkout = Checkout(path, exclude)
        self._survey = Survey(self.checkout, Kustomizations(fetch))
        self._roots: list[Root] = []
        self._files: set[Path] = set()
        self.is_plain = True
        """It has only manifests, and they are all read as they stand."""
        self.selection: Selection | None = None
        if not self._survey.files:
            message = "this folder has no .yaml, .yml or .json file"
            cure = "check the path" + " and --exclude" * bool(exclude)
            raise ManifestError([Problem(Origin(str(path)), "", message, cure)])

    def choose(self, names: Sequence[str]) -> Sequence[str]:
        """Returns those of the names that are this folder's."""
        survey = self._survey
        is_simple = all(root.is_plain for root in survey.roots)
        has_one = all(root.target.path == self.checkout.top for root in survey.roots)
        if is_simple or has_one:
            # Such a folder may be given beside the repository that the names are about.
            names = [name for name in names if environments.has_environment(survey, name)]
        self._roots = environments.choose(survey, names)
        self._files = {file for root in self._roots for file in root.files}
        self.is_plain = is_simple and not names and len(self._files) == len(survey.files)
        if self.is_plain:
            return names
        if not self._roots:
            message = "has only parts for others to include, such as components"
            origin = Origin(self.checkout.shown(self.checkout.top))
            raise ManifestError([Problem(origin, "", message, "give the folder that uses them")])
        relative = self.checkout.relative
        others = {file for root in survey.roots for file in root.files} - self._files
        left_out = {relative(file.parent) for file in others & survey.policy_files}
        bases = {base for root in self._roots for base in root.bases}
        self.selection = Selection(
            self.checkout.shown(self.checkout.top),
            tuple(dict.fromkeys(relative(root.target.path) for root in self._roots)),
            frozenset(map(relative, self._files | bases)),
            tuple(sorted(left_out)),
        )
        return names

    def plain_files(self) -> list[str]:
        return list(map(self.checkout.shown, self._survey.files))

    def undeployed(self) -> list[Problem]:
        """Policies that lie beside a kustomization in use, and that nothing lists."""
        listed = self._files.union(*(root.files for root in self._survey.roots))
        bases = {base for root in self._roots for base in root.bases}
        message = "holds a policy that is not deployed, as no kustomization lists it"
        cure = "add it to `resources`, or delete it"
        return [
            Problem(Origin(self.checkout.shown(file)), "", message, cure)
            for file in sorted(self._survey.policy_files - listed)
            if next(filter(kustomization_in, file.parents), None) in bases
        ]

    def render(self, namespace: str) -> Iterator[Rendered]:
        return Renderer(self._survey, namespace).render([root.target for root in self._roots])
