"""Flux's Kustomization and HelmRelease."""

import re
from collections.abc import Mapping
from pathlib import Path

from ripstop.manifests.repository.origins import walk
from ripstop.manifests.repository.targets import Checkout, Json, Target, dig, dig_list, dig_map
from ripstop.manifests.tree import Node, text_at

_VARIABLE = re.compile(r"\$\$(?=\{)|\$\{(\w+)(?::?[=-]([^}]*))?\}")
_SUBSTITUTE = "kustomize.toolkit.fluxcd.io/substitute"


def kustomization(item: Json, owner: str, checkout: Checkout) -> list[Target | str]:
    spec = dig_map(item, "spec")
    if not (path := _find(dig(spec, "path", ""), dig_map(spec, "sourceRef"), checkout)):
        return ["remote"]
    overlay = {name: spec.get(name) for name in ("namePrefix", "nameSuffix", "patches")}
    overlay["namespace"] = dig(spec, "targetNamespace", "")
    components = [(path / each).resolve() for each in dig_list(spec, "components", str)]
    is_needed = not spec.get("ignoreMissingComponents")
    overlay["components"] = [str(each) for each in components if is_needed or each.exists()]
    if labels := dig_map(spec, "commonMetadata.labels"):
        overlay["labels"] = [{"pairs": labels}]
    variables = {name: _text(each) for name, each in dig_map(spec, "postBuild.substitute").items()}
    sources = dig_list(spec, "postBuild.substituteFrom", dict)
    target = Target(
        path,
        owner,
        overlay={name: value for name, value in overlay.items() if value},
        is_flux=True,
        variables=variables if spec.get("postBuild") else None,
        variables_from=tuple(f"{each.get('kind')}/{each.get('name')}" for each in sources),
    )
    return [target]


def helm_release(item: Json, owner: str, checkout: Checkout) -> list[Target | str]:
    spec, chart = dig_map(item, "spec"), dig_map(item, "spec.chart.spec")
    if not (path := chart_of(item, checkout)):
        return ["remote"]
    if spec.get("postRenderers"):
        return ["post-renderer"]
    name, namespace = dig(item, "metadata.name", ""), dig(spec, "targetNamespace", "")
    files = [checkout.find(each) for each in dig_list(chart, "valuesFiles", str)]
    target = Target(
        path,
        owner,
        namespace or dig(item, "metadata.namespace", ""),
        release=dig(spec, "releaseName", "") or (f"{namespace}-{name}" if namespace else name),
        values=(*filter(None, files), dig_map(spec, "values")),
        values_from=tuple(dig_list(spec, "valuesFrom", dict)),
    )
    return [target]


def chart_of(release: Json, checkout: Checkout) -> Path | None:
    """None unless it is in the checkout."""
    chart = dig_map(release, "spec.chart.spec")
    path = _find(dig(chart, "chart", ""), dig_map(chart, "sourceRef"), checkout)
    return path if path and Target(path).is_chart else None


def _find(path: str, source: Json, checkout: Checkout) -> Path | None:
    name = dig(source, "name", "")
    if name == "flux-system":  # The source that `flux bootstrap` makes of the repository itself.
        return checkout.find(path)
    is_git = source.get("kind") == "GitRepository"
    return checkout.find(path, checkout.urls.get(name, "")) if is_git else None


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def substitute(root: Node, target: Target, stored: Mapping[str, Json]) -> None:
    """Flux's postBuild step. A variable whose value is not known stays, and so is refused."""
    if target.variables is None or "disabled" in (
        text_at(root, "metadata", place, _SUBSTITUTE) for place in ("labels", "annotations")
    ):
        return
    variables: dict[str, str] = {}
    for source in target.variables_from:
        variables |= {name: _text(value) for name, value in stored.get(source, {}).items()}
    variables |= target.variables
    knows_all = all(source in stored for source in target.variables_from)

    def value(match: re.Match[str]) -> str:
        if not match[1]:
            return "$"
        default = match[2] if knows_all and match[2] is not None else match[0]
        return variables.get(match[1]) or default

    for node in walk(root):
        if isinstance(node.value, str):
            node.value = _VARIABLE.sub(value, node.value)
        elif isinstance(node.value, dict):
            node.value = {_VARIABLE.sub(value, key): each for key, each in node.value.items()}
