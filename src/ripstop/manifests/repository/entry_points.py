"""The objects that deploy other files, and the files of a plain folder that they deploy."""

import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from ripstop.manifests.files import search
from ripstop.manifests.repository import argo, flux
from ripstop.manifests.repository.targets import Checkout, Json, Target, dig, kustomization_in

_Reader = Callable[[Json, str, Checkout], list[Target | str]]
_READERS: dict[tuple[str, str], _Reader] = {
    ("kustomize.toolkit.fluxcd.io", "Kustomization"): flux.kustomization,
    ("helm.toolkit.fluxcd.io", "HelmRelease"): flux.helm_release,
    ("argoproj.io", "Application"): argo.application,
    ("argoproj.io", "ApplicationSet"): argo.application_set,
    ("helm.cattle.io", "HelmChart"): lambda *_: ["remote"],
}
_GROUP = re.compile(rb"toolkit\.fluxcd\.io/v|argoproj\.io/v1alpha1")
_KIND = re.compile(rb"kind\W+(Kustomization|HelmRelease|GitRepository|Application)")


def may_be_in(data: bytes) -> bool:
    data = data.replace(b"\0", b"")  # UTF-16 has a zero beside each of these letters.
    return bool(_GROUP.search(data) and _KIND.search(data))


def is_entry_point(api_version: str, kind: str) -> bool:
    return (api_version.partition("/")[0], kind) in _READERS


def name_of(item: Json) -> str:
    path = (dig(item, "metadata.namespace", ""), dig(item, "metadata.name", ""))
    return f"{item.get('kind')} {'/'.join(filter(None, path))}"


def targets_of(item: Json, checkout: Checkout) -> list[Target | str]:
    """In place of a target that cannot be rendered stands the reason."""
    reader = _READERS.get((dig(item, "apiVersion", "").partition("/")[0], dig(item, "kind", "")))
    owner = f"{item.get('kind')} {dig(item, 'metadata.name', '')}"
    return reader(item, owner, checkout) if reader else []


def resources_of(target: Target) -> list[Path]:
    """Files, and folders that have a kustomization."""
    if not target.path.is_dir() or kustomization_in(target.path):
        return [target.path]
    return list(dict.fromkeys(_within(target)))


def _within(target: Target) -> Iterator[Path]:
    for file in search(target.path):
        relative = file.relative_to(target.path)
        if target.is_flux:
            # Flux takes a folder's kustomization in place of its files.
            folders = (target.path / each for each in reversed(relative.parents))
            if folder := next(filter(kustomization_in, folders), None):
                yield folder
            elif file.suffix != ".json":
                yield file
        elif target.recurse or len(relative.parts) == 1:
            is_included = not target.include or _matches(relative, target.include)
            if is_included and not _matches(relative, target.exclude):
                yield file


def _matches(path: Path, pattern: str) -> bool:
    if choice := re.search(r"\{([^{}]*)\}", pattern):
        before, after = pattern[: choice.start()], pattern[choice.end() :]
        return any(_matches(path, before + each + after) for each in choice[1].split(","))
    return fnmatchcase(path.as_posix(), pattern)
