"""Chooses which of a folder's roots are deployed together.

Roots that are alternatives are never merged, and one that is left out is always named: either
mistake would give a confident answer about a cluster that does not exist.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ripstop.manifests.problems import ManifestError, Problem, quoted
from ripstop.manifests.repository.survey import ENVIRONMENT_FOLDERS, Root, Survey
from ripstop.manifests.repository.targets import Target, kustomization_in
from ripstop.policy.base import Origin
from ripstop.policy.spelling import did_you_mean

MAX_LISTED = 12

_CHOOSE = "choose one with --environment NAME, which also takes the path of any folder"
_VALUES_FILE = re.compile(r"values[-._]([\w.-]+)\.ya?ml")

Environments = dict[str, list[Root]]


def choose(survey: Survey, names: Sequence[str]) -> list[Root]:
    """Raises `ManifestError`, with the environments, if it takes a name to choose."""
    if names:
        return [root for name in names for root in _by_name(survey, name)]
    roots, top = survey.roots, survey.checkout.top
    if all(root.is_plain for root in roots):
        return roots
    own = [root for root in roots if root.target.path == top]
    real = [root for root in roots if not root.is_sample]
    deploying = [root for root in real if root.deploys]
    # Flux keeps an entry point for each cluster in clusters/NAME.
    deploying = [root for root in deploying if root.environment] or deploying
    folders = {root.folder for root in deploying}
    beside = [root for root in real if root in deploying or root.folder in folders]
    chosen = own or beside or _assembly(survey) or real or roots
    if len(_named(chosen)) > 1 or _share_a_base(chosen):
        raise _refusal(survey, "holds several environments", _CHOOSE)
    return chosen


def _assembly(survey: Survey) -> list[Root]:
    """The one top folder that puts the others' overlays together, if there is just one."""

    def parts_with_overlays(root: Root) -> set[object]:
        return {base.parent for base in root.bases if base.parent.name in ENVIRONMENT_FOLDERS}

    tops = [r for r in survey.roots if r.folder.parent == survey.checkout.top and r.bases]
    return tops if len(tops) == 1 and len(parts_with_overlays(tops[0])) > 2 else []


def _named(roots: list[Root]) -> Environments:
    """By the name of an overlay's or a cluster's folder, or of a chart's values file."""
    found: Environments = defaultdict(list)
    charts = [root for root in roots if root.target.is_chart and not root.target.owner]
    variants = {id(root): _with_values(root) for root in charts}
    names = {name for each in variants.values() for name in each}
    for root in roots:
        if root.environment:
            found[root.environment].append(root)
        elif names and root in charts:
            for name in {"default", *names}:
                found[name].append(variants[id(root)].get(name, root))
    return found


def _with_values(chart: Root) -> dict[str, Root]:
    return {
        match[1]: replace(chart, target=replace(chart.target, values=(file,)))
        for file in sorted(chart.folder.iterdir())
        if (match := _VALUES_FILE.fullmatch(file.name))
    }


def _share_a_base(roots: list[Root]) -> bool:
    users: dict[object, set[object]] = defaultdict(set)
    for root in roots:
        for base in root.bases:
            users[base].add(root.environment or root.folder)
    return any(len(each) > 1 for each in users.values())


def environments(survey: Survey) -> Environments:
    """The largest first, and samples last."""
    found = _named([root for root in survey.roots if not root.is_sample])
    for root in survey.roots:
        if not root.is_plain and (root.is_sample or not root.environment):
            found.setdefault(survey.checkout.relative(root.folder), []).append(root)

    def size(name: str) -> tuple[bool, int, str]:
        files = {file for root in found[name] for file in root.files}
        return found[name][0].is_sample, -len(files), name

    return {name: found[name] for name in sorted(found, key=size)}


def has_environment(survey: Survey, name: str) -> bool:
    return name in environments(survey) or (survey.checkout.top / name).exists()


def _by_name(survey: Survey, name: str) -> list[Root]:
    named = _named([root for root in survey.roots if not root.is_sample])
    if name in named:
        return named[name]
    path = (survey.checkout.top / name).resolve()
    within = [root for root in survey.roots if root.anchor.is_relative_to(path)]
    is_one = path.is_file() or kustomization_in(path) or Target(path).is_chart
    if not is_one and within:
        return within
    if name and path.exists():
        return [survey.follow(Target(path), path)]
    cure = did_you_mean(name, environments(survey)) or "give one of these, or a folder's path"
    raise _refusal(survey, f"has no environment {quoted(name)}", cure)


def _refusal(survey: Survey, message: str, cure: str) -> ManifestError:
    found = environments(survey)
    names = [name for name, roots in found.items() if not roots[0].is_sample] or list(found)
    listed = ", ".join(names[:MAX_LISTED]) or "none"
    if more := len(found) - len(names[:MAX_LISTED]):
        listed += f" and {more} more"
    origin = Origin(survey.checkout.shown(survey.checkout.top))
    return ManifestError([Problem(origin, "", f"{message} (it has: {listed})", cure)])
