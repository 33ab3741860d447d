"""Argo CD's Application and ApplicationSet."""

import json
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from ripstop.manifests.repository.targets import (
    Checkout,
    Json,
    Target,
    dig,
    dig_list,
    dig_map,
    mappings_in,
)

_PARAMETER = re.compile(r"\{\{ *\.?([\w.]+) *\}\}")


def application(item: Json, owner: str, checkout: Checkout) -> list[Target | str]:
    sources = dig_list(item, "spec.sources", dict) or [dig_map(item, "spec.source")]
    # A source with only a ref lends its files to the others.
    deployed = [each for each in sources if "ref" not in each or "path" in each or "chart" in each]
    return [_source(item, source, owner, checkout) for source in deployed]


def _source(item: Json, source: Json, owner: str, checkout: Checkout) -> Target | str:
    if "plugin" in source:
        return "plugin"
    is_git = "path" in source and "chart" not in source
    path = is_git and checkout.find(dig(source, "path", ""), dig(source, "repoURL", ""))
    if not path:
        return "remote"
    helm, kustomize = dig_map(source, "helm"), dig_map(source, "kustomize")
    values: list[Path | Json] = []
    for name in dig_list(helm, "valueFiles", str):
        is_from_root = name.startswith(("$", "/"))
        file = checkout.find(name.partition("/")[2]) if is_from_root else (path / name).resolve()
        if file and file.is_file() and file.is_relative_to(checkout.root):
            values.append(file)
        elif not helm.get("ignoreMissingValueFiles"):
            return "values elsewhere"
    values.append(dig_map(helm, "valuesObject") or next(mappings_in(dig(helm, "values", "")), {}))
    changes = ("namePrefix", "nameSuffix", "namespace", "commonLabels", "patches")
    overlay = {name: kustomize[name] for name in changes if kustomize.get(name)}
    if kustomize.get("labelWithoutSelector") and "commonLabels" in overlay:
        templates = bool(kustomize.get("labelIncludeTemplates"))
        overlay["labels"] = [{"pairs": overlay.pop("commonLabels"), "includeTemplates": templates}]
    if components := dig_list(kustomize, "components", str):
        overlay["components"] = [str((path / each).resolve()) for each in components]
    return Target(
        path,
        owner,
        dig(item, "spec.destination.namespace", ""),
        overlay,
        recurse=dig(source, "directory.recurse", False),
        include=dig(source, "directory.include", ""),
        exclude=dig(source, "directory.exclude", ""),
        release=dig(helm, "releaseName", "") or dig(item, "metadata.name", ""),
        values=tuple(values),
        parameters=tuple(map(_parameter, dig_list(helm, "parameters", dict))),
    )


def _parameter(given: Json) -> str:
    flag = "--set-string" if given.get("forceString") else "--set"
    value = given.get("value", "")
    text = value if isinstance(value, str) else json.dumps(value)
    escaped = text if text.startswith("{") else re.sub(r"(?<!\\),", r"\\,", text)
    return f"{flag}={given.get('name')}={escaped}"


def application_set(item: Json, owner: str, checkout: Checkout) -> list[Target | str]:
    """Only the generators that need no cluster, and only plain parameters in the template."""
    found: list[Target | str] = []
    template = json.dumps(dig_map(item, "spec.template"))
    for generator in dig_list(item, "spec.generators", dict):
        rows = list(_rows(generator, checkout))
        if not rows or dig(item, "spec.templatePatch", ""):
            found.append("generator")
            continue
        for row in rows:
            if "{{" in (text := _fill(template, row)):
                found.append("generator")
            else:
                made = json.loads(text)
                found += application(made, f"{owner} ({dig(made, 'metadata.name', '')})", checkout)
    return found


def _fill(template: str, row: Json) -> str:
    def value(match: re.Match[str]) -> str:
        return json.dumps(str(row[match[1]]))[1:-1] if match[1] in row else match[0]

    return _PARAMETER.sub(value, template)


def _rows(generator: Json, checkout: Checkout) -> Iterator[Json]:
    if len(generator) != 1 or dig_map(generator, "list.template") | dig_map(
        generator, "git.template"
    ):
        return
    yield from dig_list(generator, "list.elements", dict)
    patterns = dig_list(generator, "git.directories", dict)
    left_out = [dig(each, "path", "") for each in patterns if each.get("exclude")]
    for pattern in (dig(each, "path", "") for each in patterns if not each.get("exclude")):
        start = re.split(r"[*?\[]", pattern)[0].rpartition("/")[0]
        above = checkout.find(start, dig(generator, "git.repoURL", ""))
        rest = pattern[len(start) :].strip("/")
        for folder in sorted(above.glob(rest)) if above and rest not in ("", ".") else ():
            path = Path(start, folder.relative_to(above or "")).as_posix()
            is_wanted = not any(fnmatchcase(path, each) for each in left_out)
            if folder.is_dir() and is_wanted and not folder.name.startswith("."):
                plain = re.sub("[^a-z0-9.-]", "-", folder.name.lower())
                names = {"path.basename": folder.name, "path.basenameNormalized": plain}
                yield {"path": path, "path.path": path, **names}
