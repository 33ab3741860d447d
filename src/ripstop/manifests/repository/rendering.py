"""Renders the chosen roots, and then whatever their objects deploy."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from ripstop.manifests.problems import ManifestError, Problem
from ripstop.manifests.repository import entry_points, flux, helm, kustomize, unrendered
from ripstop.manifests.repository.programs import RenderError
from ripstop.manifests.repository.survey import Survey
from ripstop.manifests.repository.targets import (
    CHART,
    Json,
    Target,
    Unrendered,
    dig,
    dig_map,
    kustomization_in,
    mappings_in,
    text_of,
)
from ripstop.manifests.tree import Node, from_data, objects_in, text_at, to_data
from ripstop.manifests.yaml_reader import Tree, read_trees
from ripstop.policy.base import Origin

MAX_TARGETS = 5_000


@dataclass
class Rendered:
    """What one target gave."""

    target: Target
    files: list[tuple[str, list[Tree]]] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    unrendered: list[Unrendered] = field(default_factory=list)
    unjudged: dict[str, str] = field(default_factory=dict)
    """The content of what `problems` call unsupported, by name."""
    followed: set[int] = field(default_factory=set)
    """The ids of the entry points' nodes whose targets are all rendered too."""

    def objects(self) -> Iterator[tuple[Node, str]]:
        for file, trees in self.files:
            yield from ((node, file) for tree in trees for node in objects_in(tree.root))


class Renderer:
    def __init__(self, survey: Survey, namespace: str) -> None:
        self._checkout, self._kustomizations = survey.checkout, survey.kustomizations
        self._namespace = namespace
        self._stored: dict[str, Json] = {}
        """The data of ConfigMaps and Secrets, by kind and name."""

    def render(self, targets: Sequence[Target]) -> Iterator[Rendered]:
        seen: set[object] = set()
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            while fresh := {t.identity: t for t in targets if t.identity not in seen}:
                seen.update(identity for identity, each in fresh.items() if each.owner)
                if len(seen) > MAX_TARGETS:
                    message = f"deploys more than {MAX_TARGETS:,} folders and charts"
                    origin = Origin(self._checkout.shown(self._checkout.top))
                    raise ManifestError([Problem(origin, "", message, "give a part of it")])
                results = list(pool.map(self._one, fresh.values()))
                for result in results:
                    self._store(result)
                targets = [each for result in results for each in self._follow(result)]
                yield from results

    def _one(self, target: Target) -> Rendered:
        result = Rendered(replace(target, namespace=target.namespace or self._namespace))
        if self._checkout.excludes(target.path):
            return result
        anchor = target.path / CHART if target.is_chart else kustomization_in(target.path)
        origin = Origin(self._checkout.shown(anchor or target.path))
        try:
            if target.is_chart:
                self._chart(result, origin)
            elif anchor or target.overlay.keys() - {"namespace"}:
                self._kustomization(result, origin)
            else:
                self._folder(result, origin)
        except ManifestError as error:
            result.problems += error.problems
        except RenderError as error:
            message = f"{'helm' if target.is_chart else 'kustomize'} fails: {str(error)[:600]}"
            cure = "correct that, or leave this out with --exclude"
            result.problems.append(Problem(origin, "", message, cure))
        return result

    def _add(self, result: Rendered, file: Path, trees: list[Tree]) -> None:
        if not self._checkout.excludes(file):
            result.files.append((self._checkout.shown(file), trees))

    def _folder(self, result: Rendered, origin: Origin) -> None:
        resources = entry_points.resources_of(result.target)
        if any(map(Path.is_dir, resources)):
            self._kustomization(result, origin)
            return
        for file in resources:
            shown = self._checkout.shown(file)
            self._add(result, file, list(read_trees(text_of(file, shown), shown)))
        if namespace := result.target.overlay.get("namespace"):
            for node, _ in result.objects():
                _move(node, namespace)

    def _kustomization(self, result: Rendered, origin: Origin) -> None:
        target = result.target
        resources = entry_points.resources_of(target)
        used = self._kustomizations.under(
            [*resources, *map(Path, target.overlay.get("components", ()))]
        )
        for each in used:
            file = Origin(self._checkout.shown(each.file))
            for name, reason, entry in each.withheld:
                inputs = unrendered.files_of_entry(entry, each.file.parent, self._checkout)
                content = repr(entry) + unrendered.digest(inputs)
                result.unrendered.append(Unrendered(file, name, reason, content))
                if values := dig_map(entry, "valuesInline"):
                    # So that a policy which these values turn on is seen.
                    chart = {"apiVersion": "builtin", "kind": "HelmChartInflationGenerator"}
                    self._add(result, each.file, [Tree(from_data(chart | {"spec": values}))])
        try:
            built = kustomize.build(
                resources,
                target.overlay,
                used,
                self._checkout.root,
                origin,
                fetch=self._kustomizations.fetch,
                any_file=target.is_flux,
            )
        except RenderError:
            # Our own reader tells of bad YAML with its line.
            files = [path for each in used for path in (each.file, *each.includes)]
            if problems := [p for f in files if f.is_file() for p in self._syntax_errors(f)]:
                raise ManifestError(problems) from None
            raise
        for node, source in kustomize.located(built):
            self._add(result, source or kustomization_in(target.path) or target.path, [Tree(node)])

    def _syntax_errors(self, file: Path) -> list[Problem]:
        trees = read_trees(text_of(file), self._checkout.shown(file))
        return [problem for tree in trees for problem in tree.problems]

    def _chart(self, result: Rendered, origin: Origin) -> None:
        target, earlier = result.target, []
        for source in target.values_from:
            data = self._stored.get(f"{source.get('kind')}/{source.get('name')}")
            if data is not None and not source.get("targetPath"):
                text = str(data.get(dig(source, "valuesKey", "values.yaml"), ""))
                earlier.append(next(mappings_in(text), {}))
            elif data is not None or not source.get("optional"):
                kept = unrendered.references({"spec": source})
                result.unrendered.append(
                    Unrendered(origin, target.owner, "values elsewhere", repr(source), kept)
                )
        # Flux's order: the chart's files, then valuesFrom, then the release's own values.
        values = (*target.values[:-1], *earlier, *target.values[-1:])
        try:
            objects = helm.template(replace(target, values=values), origin)
        except RenderError as error:
            if "missing in charts/ directory" not in str(error):
                raise
            message = "the charts that it depends on are not in its charts/ folder"
            cure = "run `helm dependency build` on it, or go on without it with --skip-unsupported"
            result.problems.append(Problem(origin, "", message, cure, unsupported=True))
            files = [target.path, *(each for each in values if isinstance(each, Path))]
            given = [each for each in (*values, *target.parameters) if not isinstance(each, Path)]
            name = target.owner or f"the chart {self._checkout.relative(target.path)}"
            result.unjudged[name] = repr(given) + unrendered.digest(files)
            return
        for tree, file in objects:
            shown = Origin(self._checkout.shown(file))
            tree.problems = [replace(problem, origin=shown) for problem in tree.problems]
            self._add(result, file, [tree])

    def _store(self, result: Rendered) -> None:
        for node, _ in result.objects():
            if (kind := text_at(node, "kind")) in ("ConfigMap", "Secret"):
                item = to_data(node)
                if "sops" not in item and (kind == "ConfigMap" or "data" not in item):
                    data = dig_map(item, "data") | dig_map(item, "stringData")
                    self._stored[f"{kind}/{dig(item, 'metadata.name', '')}"] = data

    def _follow(self, result: Rendered) -> Iterator[Target]:
        for node, file in result.objects():
            flux.substitute(node, result.target, self._stored)
            if not entry_points.is_entry_point(text_at(node, "apiVersion"), text_at(node, "kind")):
                continue
            item = to_data(node)
            if isinstance(item.get("metadata"), dict) and result.target.namespace:
                item["metadata"].setdefault("namespace", result.target.namespace)
            found = entry_points.targets_of(item, self._checkout)
            reasons = [each for each in found if isinstance(each, str)]
            targets = [each for each in found if isinstance(each, Target)]
            if reasons:
                origin = Origin(file, node.line)
                result.unrendered.append(
                    unrendered.entry_point(item, origin, reasons[0], self._checkout, targets)
                )
            else:
                result.followed.add(id(node))
            yield from targets


def _move(node: Node, namespace: str) -> None:
    """Flux's targetNamespace. The reader drops it again from a cluster-wide kind."""
    metadata = node.value.get("metadata") if isinstance(node.value, dict) else None
    if metadata and isinstance(metadata.value, dict):
        name = "name" if text_at(node, "kind") == "Namespace" else "namespace"
        metadata.value[name] = Node(namespace, metadata.line)
