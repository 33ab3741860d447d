"""A diff of a repository whose charts are kept elsewhere."""

import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from ripstop.cli.main import cli
from tests.support.manifests import doc, pod
from tests.support.peers import CACHE, missing

CLOSED = doc("KubernetesNetworkPolicy", "shop/closed", "podSelector: {}")
PODS = {"pods.yaml": pod("shop/web")}


def thing(version, kind, body):
    return f"---\napiVersion: {version}\nkind: {kind}\nmetadata: {{name: db}}\n{body}\n"


def release(spec):
    return thing("helm.toolkit.fluxcd.io/v2", "HelmRelease", f"spec: {{{spec}}}")


def application(spec):
    return thing("argoproj.io/v1alpha1", "Application", f"spec: {{{spec}}}")


REMOTE = release("chartRef: {kind: OCIRepository, name: db}")
CHART = "{apiVersion: v2, name: db, version: 1.0.0%s}"
LOCAL = "chart: {spec: {chart: db, sourceRef: {kind: GitRepository, name: flux-system}}}"
# SETTING differs between the two sides.
CHANGES = {
    "a chart's version": {
        "db.yaml": REMOTE
        + thing("source.toolkit.fluxcd.io/v1", "OCIRepository", "spec: {ref: {tag: SETTING}}")
    },
    "values in a ConfigMap": {
        "db.yaml": release("valuesFrom: [{kind: ConfigMap, name: db}]")
        + thing("v1", "ConfigMap", "data: {values.yaml: 'mode: SETTING'}")
    },
    "values in a file": {
        "db.yaml": application(
            "sources: [{repoURL: a, chart: db, helm: {valueFiles: [$own/db/values.yaml]}}]"
        ),
        "db/values.yaml": "mode: SETTING",
    },
    "a plugin's folder": {
        "db.yaml": application("source: {repoURL: a, path: db, plugin: {}}"),
        "db/policy.jsonnet": "SETTING",
    },
    "the first of two with one name": {
        "a.yaml": release("values: {mode: SETTING}"),
        "b.yaml": release("values: {mode: same}"),
    },
    "the values of a kustomization's chart": {
        "kustomization.yaml": "resources: [pods.yaml]\n"
        "helmCharts: [{name: db, repo: 'https://charts.invalid', valuesFile: values.yaml}]",
        "values.yaml": "mode: SETTING",
    },
    "a chart with a post-renderer": {
        "db.yaml": release(f"{LOCAL}, postRenderers: [{{kustomize: {{}}}}]"),
        "db/Chart.yaml": CHART % "",
        "db/templates/_policy.tpl": "{{/* SETTING */}}",
    },
    "a chart that lacks its dependencies": {
        "db/Chart.yaml": CHART % ", dependencies: [{name: common, version: 1.0.0}]",
        "db/values.yaml": "mode: SETTING",
    },
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    if not (CACHE / "renderers").exists():
        missing("kustomize and helm; ./dev setup --all installs them")
    monkeypatch.setenv("PATH", f"{CACHE / 'renderers'}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)


def write(side, files, setting=""):
    for name, text in files.items():
        Path(side, name).parent.mkdir(parents=True, exist_ok=True)
        Path(side, name).write_text(text.replace("SETTING", setting))


def run(line):
    return CliRunner().invoke(cli, line.split(), catch_exceptions=False)


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_what_goes_into_an_unrendered_source_is_not_green(change):
    for side, setting in (("old", "closed"), ("same", "closed"), ("new", "open")):
        write(side, PODS | CHANGES[change], setting)
    same, new = (run(f"diff old {side} --skip-unsupported") for side in ("same", "new"))
    assert same.exit_code == 0, same.output
    assert new.exit_code == 1 and "changed, but not judged" in new.output, new.output


def test_policies_are_judged_when_charts_hold_all_the_workloads():
    write("old", {"db.yaml": REMOTE, "policy.yaml": CLOSED})
    write("new", {"db.yaml": REMOTE})
    result = run("diff old new")
    assert result.exit_code == 1 and "any pod in shop" in result.output, result.output
    assert run("diff old old").exit_code == run("matrix -f old").exit_code == 0
    assert run("diff new new").exit_code == run("matrix -f new").exit_code == 2


def test_a_misspelt_environment_is_refused_where_there_is_one_kustomization():
    write("old", PODS | {"kustomization.yaml": "resources: [pods.yaml]"})
    result = run("check old --environment prodution")
    assert result.exit_code == 2 and "prodution" in result.output
