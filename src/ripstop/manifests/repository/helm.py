"""What helm makes of a chart in the checkout."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from ripstop.manifests.repository import origins
from ripstop.manifests.repository.programs import render
from ripstop.manifests.repository.targets import CHART, Target, dig, mappings_in, text_of
from ripstop.manifests.tree import text_at
from ripstop.manifests.yaml_reader import Tree, read_trees
from ripstop.policy.base import Origin

_SOURCE = re.compile(r"^---\n# Source: [^/\n]*/(.*)\n", re.MULTILINE)
# Charts often leave a policy out unless the cluster is known to have its kind.
_API_VERSIONS = (
    *("cilium.io/v2", "cilium.io/v2/CiliumNetworkPolicy", "networking.k8s.io/v1/NetworkPolicy"),
    *("projectcalico.org/v3", "crd.projectcalico.org/v1"),
)


def is_library(chart: Path) -> bool:
    return dig(next(mappings_in(text_of(chart / CHART)), {}), "type", "") == "library"


def template(target: Target, origin: Origin) -> list[tuple[Tree, Path]]:
    """Each object with its template. Raises `RenderError`."""
    name = dig(next(mappings_in(text_of(target.path / CHART)), {}), "name", "")
    release = target.release or re.sub("[^a-z0-9]+", "-", name.lower()) or "release"
    arguments = ["--skip-tests", f"--namespace={target.namespace or 'default'}", *target.parameters]
    arguments += [f"--api-versions={each}" for each in _API_VERSIONS]
    with TemporaryDirectory(prefix="ripstop-") as work:
        for number, values in enumerate(target.values):
            file = Path(work, f"{number}.yaml")
            text = text_of(values) if isinstance(values, Path) else json.dumps(values)
            file.write_text(text, "utf-8")
            arguments.append(f"--values={file}")
        output = render("helm", [*arguments, "--", release, str(target.path)], origin)
    return list(_objects(output, target.path))


def _objects(output: str, chart: Path) -> Iterator[tuple[Tree, Path]]:
    _, *pieces = _SOURCE.split(output)
    for name, text in zip(pieces[::2], pieces[1::2], strict=True):
        file = chart / name
        written = text_of(file) if file.is_file() else ""
        for tree in read_trees(text, str(file)):
            if tree.root:
                # A template's lines are not its output's. Only the object's own can be found.
                kind = re.escape(text_at(tree.root, "kind"))
                found = list(re.finditer(rf"^kind: *{kind}\b", written, re.MULTILINE))
                line = written.count("\n", 0, found[0].start()) + 1 if len(found) == 1 else 0
                origins.set_line(tree.root, line)
            yield tree, file
