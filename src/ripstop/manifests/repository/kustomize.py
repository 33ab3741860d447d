"""Kustomizations: what they include, and what kustomize makes of them."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from ripstop.manifests.repository import origins
from ripstop.manifests.repository.programs import RenderError, render
from ripstop.manifests.repository.targets import (
    Json,
    dig,
    dig_list,
    kustomization_in,
    mappings_in,
    text_of,
    without_definitions,
)
from ripstop.manifests.tree import Node, text_at
from ripstop.manifests.yaml_reader import read_trees
from ripstop.policy.base import Origin

_INCLUDES = ("resources", "bases", "components")
_PLUGINS = ("generators", "transformers", "validators")
_OTHER_FILES = (
    *("patches", "patchesStrategicMerge", "patchesJson6902", "replacements"),
    *("configurations", "crds"),
)
_REMOTE = re.compile(r"[\w+:]+://|[\w.-]+@[\w.-]+[:/]|(github\.com|gitlab\.com|bitbucket\.org)[:/]")
_URL_AS_PATH = re.compile(r"""(^|[\s"'=\[])https?://""")
_STEP = (
    r"accumulating resources: (?:accumulation err=')?|recursed accumulation of path '[^']*': "
    r"|couldn't make target for path "
)
_ORIGIN = "config.kubernetes.io/origin"


@dataclass
class Kustomization:
    file: Path
    data: Json
    includes: list[Path] = field(default_factory=list)
    """Its resources and components."""
    other_files: list[Path] = field(default_factory=list)
    withheld: list[tuple[str, str, object]] = field(default_factory=list)
    """The name, the reason and the entry of each thing that was taken out of `data`."""
    runs_helm: bool = False

    @property
    def is_component(self) -> bool:
        return self.data.get("kind") == "Component"


def read_kustomization(file: Path, fetch: bool) -> Kustomization:
    """Without the entries that would make kustomize fetch something or ask for a plugin."""
    result = Kustomization(file, next(mappings_in(text_of(file)), {}))
    for name, entries in list(result.data.items()):
        if isinstance(entries, list):
            result.data[name] = [each for each in entries if _keep(result, name, each, fetch)]
    if not fetch and _REMOTE.match(url := dig(result.data, "openapi.path", "")):
        result.withheld.append((url, "remote", result.data.pop("openapi")))
    return result


def _keep(kustomization: Kustomization, name: str, entry: object, fetch: bool) -> bool:
    folder = kustomization.file.parent
    text = entry if isinstance(entry, str) else dig(entry, "path", "")
    is_path = bool(text) and os.path.exists(folder / text)  # noqa: PTH110 - it never raises
    reason = ""
    if name in ("helmCharts", "helmChartInflationGenerator"):
        text = dig(entry, "name", "") or dig(entry, "chartName", "")
        home = folder / dig(kustomization.data, "helmGlobals.chartHome", "charts")
        # This is where kustomize looks before it pulls.
        if dig(entry, "repo", "") and (version := dig(entry, "version", "")):
            home /= f"{text}-{version}"
        files = [dig(entry, "valuesFile", ""), *dig_list(entry, "additionalValuesFiles", str)]
        is_here = name == "helmCharts" and (home / text).is_dir()
        if fetch or (is_here and not any(map(_REMOTE.match, files))):
            kustomization.runs_helm = True
            kustomization.other_files.append((home / text).resolve())
        else:
            reason = "remote"
    elif name.endswith("Generator"):
        files = [*dig_list(entry, "files", str), *dig_list(entry, "envs", str)]
        text = dig(entry, "name", "")
        if not fetch and any(map(_URL_AS_PATH.search, [*files, dig(entry, "env", "")])):
            reason = "remote"
    elif name not in (*_INCLUDES, *_PLUGINS, *_OTHER_FILES):
        return True
    elif not is_path and _REMOTE.match(text):
        reason = "" if fetch else "remote"
    elif name in _PLUGINS and not (is_path and (folder / text).is_dir()):
        reason = _plugin_reason(text_of(folder / text) if is_path else text, fetch)
    if reason:
        kustomization.withheld.append((text if "\n" not in text else name, reason, entry))
    elif is_path:
        listed = kustomization.includes if name in _INCLUDES else kustomization.other_files
        listed.append((folder / text).resolve())
    return not reason


def _plugin_reason(text: str, fetch: bool) -> str:
    for config in mappings_in(text):
        if config.get("apiVersion") != "builtin":
            return "plugin"
        paths = [value for key, value in config.items() if re.search("(?i)path|files|repo", key)]
        if not fetch and _URL_AS_PATH.search(json.dumps(paths)):
            return "remote"
    return ""


class Kustomizations:
    """Reads each one once."""

    def __init__(self, fetch: bool) -> None:
        self.fetch = fetch
        self._read: dict[Path, Kustomization | None] = {}

    def of(self, folder: Path) -> Kustomization | None:
        if folder not in self._read:
            file = kustomization_in(folder)
            self._read[folder] = read_kustomization(file, self.fetch) if file else None
        return self._read[folder]

    def under(self, paths: Iterable[Path]) -> list[Kustomization]:
        """Those at the paths, and all that they include."""
        found: dict[Path, Kustomization] = {}
        waiting = list(paths)
        while waiting:
            if (path := waiting.pop()) not in found and (kustomization := self.of(path)):
                found[path] = kustomization
                waiting += kustomization.includes + kustomization.other_files
        return list(found.values())


def build(
    resources: list[Path],
    overlay: Json,
    used: list[Kustomization],
    root: Path,
    origin: Origin,
    *,
    fetch: bool,
    any_file: bool,
) -> list[tuple[Node, Path | None]]:
    """Each object with its source file. Nothing is written into the checkout.

    With `any_file`, as under Flux, a kustomization may name files outside its own folder.
    """
    with TemporaryDirectory(prefix="ripstop-") as temporary:
        work = Path(temporary).resolve()
        # kustomize pulls charts into the folder that names them.
        needs_copy = any(each.withheld or (fetch and each.runs_helm) for each in used)
        copy = work / "copy" if needs_copy else Path(root.anchor)
        if needs_copy:
            _link_copy(used, [root, *resources], copy)
        (top := work / "top").mkdir()

        def relative(path: Path) -> str:
            return os.path.relpath(copy / path.relative_to(path.anchor), top)

        fields = overlay | {
            "resources": list(map(relative, resources)),
            "components": [relative(Path(each)) for each in overlay.get("components", ())],
            "buildMetadata": ["originAnnotations"],
        }
        (top / "kustomization.yaml").write_text(json.dumps(fields), "utf-8")
        arguments = [str(top), *["--enable-helm"] * any(each.runs_helm for each in used)]
        if any_file or needs_copy or not all(map(Path.is_dir, resources)):
            arguments += ["--load-restrictor", "LoadRestrictionsNone"]
        try:
            output = render("kustomize", arguments, origin, fetch=fetch)
        except RenderError as error:
            # It tells of every step on its way down. The last one has the cause.
            cause = re.split(_STEP, str(error))[-1]
            cause = cause.replace(relative(root), str(root)).replace(str(work / "copy"), "")
            raise RenderError(cause) from None

    def source(path: str) -> Path:
        found = Path(os.path.normpath(top / path))
        return Path(root.anchor, found.relative_to(copy)) if found.is_relative_to(copy) else found

    return [(node, source(path) if path else None) for node, path in _objects(output)]


def located(built: list[tuple[Node, Path | None]]) -> Iterator[tuple[Node, Path | None]]:
    sources_in = cache(origins.sources_in)
    for node, file in built:
        is_known = file is not None and file.is_file()
        origins.take_lines(node, sources_in(file) if file and is_known else [])
        yield node, file if is_known else None


def _objects(output: str) -> Iterator[tuple[Node, str]]:
    for tree in read_trees(without_definitions(output), ""):
        if tree.root is None:
            raise RenderError(tree.problems[0].message)
        said = text_at(tree.root, "metadata", "annotations", _ORIGIN)
        origin = next(mappings_in(said), {})
        if said:
            _forget_origin(tree.root)
        path = dig(origin, "path", "") or dig(origin, "configuredIn", "")
        if not tree.root.is_null:
            yield tree.root, "" if "repo" in origin else path


def _forget_origin(node: Node) -> None:
    for name in ("metadata", "annotations"):
        assert isinstance(node.value, dict)
        node = node.value[name]
    assert isinstance(node.value, dict)
    del node.value[_ORIGIN]


def _optional_patches(kustomization: Kustomization) -> Json:
    """Gives each patch a target, as only such a patch may be about an object that is absent."""
    data, patches = kustomization.data, list[object]()
    older = dig_list(data, "patchesStrategicMerge", str)
    entries = [{"patch" if "\n" in each else "path": each} for each in older]
    for entry in [*entries, *dig_list(data, "patches", dict)]:
        file = kustomization.file.parent / dig(entry, "path", "")
        if "target" in entry or not ("patch" in entry or file.is_file()):
            patches.append(entry)
            continue
        for text in re.split(r"(?m)^---.*$", dig(entry, "patch", "") or text_of(file)):
            for item in mappings_in(text):
                target = {name: dig(item, f"metadata.{name}", "") for name in ("name", "namespace")}
                target = {name: re.escape(value) for name, value in target.items() if value}
                patches.append({"patch": text, "target": target | {"kind": item.get("kind")}})
    return {"patchesStrategicMerge": [], "patches": patches}


def _link_copy(used: list[Kustomization], others: list[Path], copy: Path) -> None:
    """A tree of links to the checkout, in which only the kustomizations are files."""
    folders = {each.file.parent for each in used}
    named = [path for each in used for path in each.includes + each.other_files]
    common = Path(os.path.commonpath([*folders, *others, *named]))
    folders |= {above for each in folders for above in each.parents if above.is_relative_to(common)}
    written = {each.file: each for each in used}
    lacking = {each.file.parent for each in used if each.withheld}
    while more := {k.file.parent for k in used if lacking.intersection(k.includes)} - lacking:
        lacking |= more
    lacking |= {each.file.parent for each in used if lacking and each.is_component}
    for folder in folders:
        (twin := copy / folder.relative_to(folder.anchor)).mkdir(parents=True, exist_ok=True)
        for entry in folder.iterdir():
            if kustomization := written.get(entry):
                # kustomize refuses one that has nothing left in it.
                data = kustomization.data | {"buildMetadata": ["originAnnotations"]}
                if folder in lacking:
                    data |= _optional_patches(kustomization)
                (twin / entry.name).write_text(json.dumps(data), "utf-8")
            elif entry not in folders:
                (twin / entry.name).symlink_to(entry)
