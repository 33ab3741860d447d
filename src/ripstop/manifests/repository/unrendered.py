"""What goes into something that is not rendered, so that a change to any of it can be told."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ripstop.manifests.repository import flux
from ripstop.manifests.repository.entry_points import name_of
from ripstop.manifests.repository.targets import Checkout, Json, Target, Unrendered, dig, dig_list
from ripstop.policy.base import Origin

REFERABLE_KINDS = frozenset(
    {"ConfigMap", "Secret"}
    | {"GitRepository", "OCIRepository", "HelmRepository", "HelmChart", "Bucket"}
)
_WILDCARD = re.compile(r"\{\{|[*?\[]")


def entry_point(
    item: Json,
    origin: Origin,
    reason: str,
    checkout: Checkout | None,
    rendered: Sequence[Target] = (),
) -> Unrendered:
    files = _files_of_entry_point(item, rendered, checkout) if checkout else []
    return Unrendered(origin, name_of(item), reason, repr(item) + digest(files), references(item))


def references(item: Json) -> tuple[str, ...]:
    """The objects that hold its version or its values, as `kind/name`."""
    return tuple(
        f"{each['kind']}/{dig(each, 'name', '')}"
        for each in _mappings(item.get("spec"))
        if dig(each, "kind", "") in REFERABLE_KINDS
    )


def _files_of_entry_point(item: Json, rendered: Sequence[Target], checkout: Checkout) -> list[Path]:
    """Its charts, folders and files of values in the checkout, but for those that are rendered."""
    chart = flux.chart_of(item, checkout)
    folders = [chart]
    values: list[Path | None] = []
    for source in _mappings(item.get("spec")):
        if url := dig(source, "repoURL", ""):
            named = [source, *dig_list(source, "directories", dict)]
            named += dig_list(source, "files", dict)
            folders += [_find(dig(each, "path", ""), url, checkout) for each in named]
        for name in dig_list(source, "valueFiles", str):
            if name.startswith(("$", "/")):
                values.append(_find(name.partition("/")[2], "", checkout))
    if chart:
        values += map(checkout.find, dig_list(item, "spec.chart.spec.valuesFiles", str))
    return [
        *(f for f in folders if f and not any(each.path.is_relative_to(f) for each in rendered)),
        *filter(None, values),
    ]


def files_of_entry(entry: object, folder: Path, checkout: Checkout) -> list[Path]:
    """For an entry of a kustomization: a chart's values, or a plugin's configuration."""
    names = [dig(entry, "valuesFile", ""), *dig_list(entry, "additionalValuesFiles", str)]
    if isinstance(entry, str) and "\n" not in entry:
        names.append(entry)
    given = (folder / name for name in names if name)
    paths = (path.resolve() for path in given if os.path.exists(path))  # noqa: PTH110 - any text
    return [path for path in paths if path.is_relative_to(checkout.root)]


def digest(paths: Iterable[Path]) -> str:
    """Of these files and folders, wherever they lie."""
    total = hashlib.sha256()
    for path in paths:
        for file in (path, *sorted(path.rglob("*"))):
            name = file.relative_to(path)
            if file.is_file() and not any(part.startswith(".") for part in name.parts):
                with file.open("rb") as stream:
                    total.update(bytes(name) + hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()


def _find(pattern: str, url: str, checkout: Checkout) -> Path | None:
    """For a pattern or a template, the folder that all its matches lie in."""
    start, *rest = _WILDCARD.split(pattern)
    path = start.rpartition("/")[0] if rest else start
    return checkout.find(path, url) if path else None


def _mappings(data: object) -> Iterator[Json]:
    if isinstance(data, dict):
        yield data
        data = list(data.values())
    for child in data if isinstance(data, list) else ():
        yield from _mappings(child)
