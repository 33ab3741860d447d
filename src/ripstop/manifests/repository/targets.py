"""What is deployed as one piece, and the checkout that it lies in."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ripstop.manifests.files import Source, decode
from ripstop.manifests.tree import to_data
from ripstop.manifests.yaml_reader import read_trees
from ripstop.policy.base import Origin

T = TypeVar("T")
Json = dict[str, Any]

KUSTOMIZATION_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
CHART = "Chart.yaml"
_DEFINITION = re.compile(r"^kind: CustomResourceDefinition$", re.MULTILINE)
_STUB = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition}"
_FLUX_OBJECT = re.compile(r"^apiVersion: *.?kustomize\.toolkit\.fluxcd\.io/", re.MULTILINE)


@dataclass(frozen=True)
class Target:
    """A file, a folder, a kustomization or a chart, with what its deployer adds."""

    path: Path
    owner: str = ""
    """The object that deploys it, if one does."""
    namespace: str = ""
    """For objects that name none."""
    overlay: Json = field(default_factory=dict)
    """The fields of a kustomization to put over it."""
    is_flux: bool = False
    variables: dict[str, str] | None = None
    variables_from: tuple[str, ...] = ()
    recurse: bool = True
    include: str = ""
    exclude: str = ""
    release: str = ""
    values: tuple[Path | Json, ...] = ()
    values_from: tuple[Json, ...] = ()
    parameters: tuple[str, ...] = ()

    @property
    def identity(self) -> tuple[object, ...]:
        return self.path, self.owner, self.namespace, self.release, str(self.values)

    @property
    def is_chart(self) -> bool:
        return not self.is_flux and not kustomization_in(self.path) and (self.path / CHART).exists()


class Unrendered(NamedTuple):
    """Something that is deployed, but whose objects are not known."""

    origin: Origin
    name: str
    reason: str
    content: str = ""
    """It changes when the thing may have."""
    references: tuple[str, ...] = ()
    """The objects that it also depends on, as `kind/name`."""


class Checkout:
    """Its paths are absolute. `shown` gives them back as the user would write them."""

    def __init__(self, folder: str | os.PathLike[str], exclude: Sequence[str] = ()) -> None:
        self._given = Path(folder)
        self.top = self._given.resolve()
        self._exclude = [self._pattern(each) for each in exclude]
        self.urls: dict[str, str] = {}
        """Of Flux's GitRepositories, by name."""

    def _pattern(self, text: str) -> str:
        """A shell completes a path from the working directory, not from the folder."""
        path = Path(text).resolve()
        if path.exists() and self.top in path.parents and not (self.top / text).exists():
            return f"./{self.relative(path)}"
        return "./" * ("/" in text.rstrip("/")) + os.path.normpath(text)

    def shown(self, path: Path) -> str:
        return os.path.normpath(self._given / self.relative(path))

    def relative(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.top)).as_posix()

    def excludes(self, path: Path) -> bool:
        parts = self.relative(path).split("/") if self._exclude else []
        names = [*parts, *("/".join([".", *parts[: end + 1]]) for end in range(len(parts)))]
        return any(fnmatchcase(name, pattern) for pattern in self._exclude for name in names)

    @cached_property
    def _roots(self) -> list[Path]:
        """Where the repository may start, the likeliest first."""
        above = [self.top, *self.top.parents]
        if root := next((each for each in above if (each / ".git").exists()), None):
            return [root, *above[: above.index(root)]]
        return [each for each in above[:-1] if each == self.top or each.is_relative_to(Path.cwd())]

    @property
    def root(self) -> Path:
        return min(self._roots, key=lambda each: len(each.parts), default=self.top)

    def find(self, path: str, url: str = "") -> Path | None:
        """A path from the repository's root. None if it belongs to another repository."""
        if url and self._remotes and _repository_name(url) not in self._remotes:
            return None
        path = os.path.normpath(path.lstrip("/") or ".")
        if path == ".":
            return self.top
        found = ((root / path).resolve() for root in self._roots)
        return next((p for p in found if p.exists() and p.is_relative_to(self.root)), None)

    @cached_property
    def _remotes(self) -> set[str]:
        if not shutil.which("git"):
            return set()
        command = ["git", "-C", str(self.top), "config", "--get-regexp", r"^remote\..*\.url$"]
        listed = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        urls = [line.partition(" ")[2] for line in listed.splitlines()]
        # A clone of a local folder says nothing of the repository's name.
        return {_repository_name(url) for url in urls if ":" in url}


def _repository_name(url: str) -> str:
    """Without its owner, so that a fork is the same repository."""
    return re.split("[/:]", url.rstrip("/").removesuffix(".git").lower())[-1]


def kustomization_in(folder: Path) -> Path | None:
    """Flux's object of the same kind is often kept under the same file name, but is none."""
    for file in (folder / name for name in KUSTOMIZATION_NAMES):
        if file.is_file():
            return None if _FLUX_OBJECT.search(text_of(file)) else file
    return None


def text_of(path: Path, name: str = "") -> str:
    name = name or str(path)
    return decode(Source(name, path, asked_for=False).read(), name)


def without_definitions(text: str) -> str:
    """They are most of a repository's text, and filter nothing. All else keeps its line."""
    return "".join(
        "---\n" + _STUB + "\n" * (piece.count("\n") - 1) if _DEFINITION.search(piece) else piece
        for piece in re.split(r"(?m)^(?=---\s)", text)
    )


def mappings_in(text: str) -> Iterator[Json]:
    """Errors are left to whoever reads the text in earnest."""
    for tree in read_trees(text, ""):
        if tree.root and isinstance(tree.root.value, dict):
            yield to_data(tree.root)


def dig(data: object, path: str, default: T) -> T:
    """The value at a dotted path, if it has the default's type."""
    for name in path.split("."):
        data = data.get(name) if isinstance(data, dict) else None
    return data if isinstance(data, type(default)) else default


def dig_list(data: object, path: str, kind: type[T]) -> list[T]:
    return [item for item in dig(data, path, list[object]()) if isinstance(item, kind)]


def dig_map(data: object, path: str) -> Json:
    return dig(data, path, Json())
