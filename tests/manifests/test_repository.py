"""Folders are read as they are deployed, by the real kustomize and helm."""

import json
import os
import subprocess
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from click.testing import CliRunner

from ripstop.cli.main import cli
from ripstop.manifests import ManifestError, load
from ripstop.policy import explain
from tests.support.peers import CACHE, missing
from tests.support.web import serving

PODS = "".join(
    f"---\napiVersion: v1\nkind: Pod\nmetadata: {{name: {name}, labels: {{app: {name}}}}}\n"
    for name in ("web", "db")
)
POLICY = """\
# Only the database's own port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: db}
spec:
  podSelector: {matchLabels: {app: db}}
  ingress:
    - ports: [{port: 5432}]
"""
BASE = {
    "base/kustomization.yaml": "resources: [pods.yaml, policy.yaml]",
    "base/pods.yaml": PODS,
    "base/policy.yaml": POLICY,
}
CHART = {
    "chart/Chart.yaml": "{apiVersion: v2, name: shop, version: 1.0.0}",
    "chart/values.yaml": "{port: 5432, networkPolicy: {enabled: true}}",
    "chart/templates/pods.yaml": PODS,
    "chart/templates/policy.yaml": POLICY.replace("5432", " {{ .Values.port }} "),
}
OPEN_80 = {
    "target": {"kind": "NetworkPolicy"},
    "patch": "- {op: add, path: /spec/ingress/0, value: {ports: [{port: 80}]}}",
}


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    if not (CACHE / "renderers").exists():
        missing("kustomize and helm; ./dev setup --all installs them")
    monkeypatch.setenv("PATH", f"{CACHE / 'renderers'}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)


def write(files, under="."):
    for name, content in files.items():
        path = Path(under, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))


def run(line, status):
    result = CliRunner().invoke(cli, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def open_ports(manifests, namespace):
    cluster = manifests.cluster()
    ends = f"{namespace}/web", f"{namespace}/db"
    return [port for port in (22, 80, 5432) if explain(cluster, *ends, "tcp", port)]


def item(api_version, kind, name, **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def flux(path, name="shop", **spec):
    source = {"kind": "GitRepository", "name": "fleet"}
    version = "kustomize.toolkit.fluxcd.io/v1"
    return item(version, "Kustomization", name, path=path, sourceRef=source, **spec)


def argo(**source):
    source = {"repoURL": "https://example.com/us/fleet.git", **source}
    destination = {"namespace": "shop"}
    return item("argoproj.io/v1alpha1", "Application", "a", source=source, destination=destination)


def test_an_overlay_is_rendered_and_points_at_the_source():
    overlay = {"resources": ["../base"], "components": ["../extra"], "namespace": "shop"}
    component = {"kind": "Component", "patches": [OPEN_80]}
    write(BASE | {"live/kustomization.yaml": overlay, "extra/kustomization.yaml": component})
    before = sorted(Path().rglob("*"))
    manifests = load(".")
    assert open_ports(manifests, "shop") == [80, 5432]
    [policy] = manifests.cluster().policies
    assert str(policy.origin) == "base/policy.yaml:2"
    assert [rule.origin.line for rule in policy.ingress] == [7, 8]
    assert sorted(Path().rglob("*")) == before


def test_a_policy_that_is_commented_out_opens_connections():
    write(BASE, "old")
    write(BASE | {"base/kustomization.yaml": "resources:\n- pods.yaml\n# - policy.yaml"}, "new")
    assert "policy that is not deployed" in run("diff old new", 1)
    assert "base/policy.yaml" in run("check --strict new/base/kustomization.yaml", 1)


def test_a_folder_that_is_commented_out_does_not_become_a_root():
    files = {"app/pods.yaml": PODS, "guard/policy.yaml": POLICY}
    files["guard/kustomization.yaml"] = "resources: [policy.yaml]"
    write(files | {"app/kustomization.yaml": "resources: [pods.yaml, ../guard]"}, "old")
    write(files | {"app/kustomization.yaml": "resources: [pods.yaml]"}, "new")
    assert "new/guard: nothing includes this" in run("diff old new", 1)
    run("diff new old", 1)
    with serving("web", "--diff", "old", "new", "--listen=0") as served:
        assert served.status()["differs"]


def test_the_web_page_follows_a_base_outside_its_paths():
    write(BASE | {"prod/kustomization.yaml": {"resources": ["../base"]}})
    with serving("web", "-f", "prod", "--listen=0") as served:
        served.status(lambda now: now["edition"] and not now["is_behind"])
        write({"base/more.yaml": POLICY.replace("{name: db}", "{name: more}")})
        write({"base/kustomization.yaml": "resources: [pods.yaml, policy.yaml, more.yaml]"})
        served.status(lambda now: now["policies"] == 2 and not now["is_behind"])
        Path("base/more.yaml").unlink()
        served.status(lambda now: now["problems"])


@pytest.mark.parametrize("above", ["overlays", "deploy"])
def test_environments_are_listed_and_taken_by_name(above):
    base = {"resources": ["../../base"], "namespace": "shop"}
    write(BASE | {f"{above}/prod/kustomization.yaml": base})
    write({f"{above}/dev/kustomization.yaml": base | {"patches": [OPEN_80]}})
    prefix = "" if above == "overlays" else "deploy/"
    assert f"(it has: {prefix}dev, {prefix}prod)" in run("check .", 2)
    assert f"did you mean {prefix}prod?" in run(f"check . --environment {prefix}prd", 2)
    assert open_ports(load(".", environment=f"{prefix}prod"), "shop") == [5432]
    assert open_ports(load(".", environment=f"{above}/dev"), "shop") == [80, 5432]


def test_namespace_and_exclude():
    write({"pods.yaml": PODS, "policy.yaml": POLICY, "junk/a.yaml": "{", "b.bad.yaml": "{"})
    run(
        "explain -f . --namespace shop --exclude junk --exclude *.bad.yaml shop/web shop/db tcp/22",
        1,
    )
    run("check . --exclude junk", 2)
    assert "not a namespace" in run("check . --namespace A/b", 2)
    assert "no such environment" in run("check pods.yaml --environment prod", 2)


def test_flux_is_followed_with_its_namespace_patches_and_variables():
    variables = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}
    post = {"substituteFrom": [{"kind": "ConfigMap", "name": "settings"}]}
    shop = flux("./base", targetNamespace="shop", patches=[OPEN_80], postBuild=post)
    write(BASE | {"base/policy.yaml": POLICY.replace("5432", '"${PORT}"')})
    write({"clusters/home/apps.yaml": flux("./apps", "apps"), "apps/shop.yaml": shop})
    write({"unused/policy.yaml": POLICY})
    assert "a variable that nothing has filled in" in run("check .", 2)
    write({"apps/settings.yaml": variables | {"data": {"PORT": "22"}}})
    assert open_ports(load("."), "shop") == [22, 80]
    assert open_ports(load("clusters/home"), "shop") == [22, 80]
    assert "does not deploy the policies in unused" in run("check .", 0)


def test_flux_may_deploy_its_own_folder_with_no_program(monkeypatch):
    write({"flux.yaml": flux("./", targetNamespace="shop"), "a.yaml": PODS, "b.yaml": POLICY})
    monkeypatch.setenv("PATH", "")
    assert open_ports(load("."), "shop") == [5432]


@pytest.mark.parametrize(
    ("source", "ports"),
    [
        ({"path": "base", "kustomize": {"patches": [OPEN_80]}}, [80, 5432]),
        ({"path": "chart", "helm": {"values": "port: 80"}}, [80]),
        ({"path": "chart", "helm": {"parameters": [{"name": "port", "value": "22"}]}}, [22]),
        ({"path": "plain"}, [22, 80, 5432]),
        ({"path": "plain", "directory": {"recurse": True}}, [5432]),
    ],
)
def test_argo_cd_is_followed(source, ports):
    write(BASE | CHART | {"plain/pods.yaml": PODS, "plain/more/policy.yaml": POLICY})
    write({"apps/shop.yaml": argo(**source)})
    assert open_ports(load("."), "shop") == ports


def test_an_application_set_is_expanded():
    template = argo(path="{{path}}")
    template["spec"]["destination"]["namespace"] = "{{ .path.basename }}"
    generators = [{"git": {"directories": [{"path": "teams/*"}]}}, {"clusters": {}}]
    made = item(
        "argoproj.io/v1alpha1", "ApplicationSet", "s", generators=generators, template=template
    )
    write({"set.yaml": made, "teams/a/all.yaml": POLICY + PODS, "teams/b/all.yaml": PODS})
    manifests = load(".")
    assert (open_ports(manifests, "a"), open_ports(manifests, "b")) == ([5432], [22, 80, 5432])
    assert [each.reason for each in manifests.unrendered] == ["generator"]


def test_another_repositorys_path_is_not_looked_up_here():
    write(BASE | {"apps/shop.yaml": argo(path="base", repoURL="https://example.com/them/other")})
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "remote", "add", "origin", "git@example.com:us/fleet.git"], check=True)
    assert [each.name for each in load(".").unrendered] == ["Application a"]


def test_a_chart_is_rendered_with_the_values_of_an_environment():
    write(CHART)
    manifests = load("chart", namespace="shop")
    assert open_ports(manifests, "shop") == [5432]
    assert str(manifests.cluster().policies[0].origin) == "chart/templates/policy.yaml:3"
    write({"chart/values-prod.yaml": "port: 80"})
    assert "(it has: chart, default, prod)" in run("check .", 2)
    assert open_ports(load(".", environment="prod"), "default") == [80]


def test_a_helm_release_is_rendered_if_its_chart_is_here():
    chart = {"spec": {"chart": "./chart", "sourceRef": {"kind": "GitRepository", "name": "fleet"}}}
    spec = {"chart": chart, "values": {"port": 22, "networkPolicy": {"enabled": True}}}
    release = item("helm.toolkit.fluxcd.io/v2", "HelmRelease", "r", targetNamespace="shop", **spec)
    write(CHART | {"release.yaml": release})
    assert open_ports(load("."), "shop") == [22]
    chart["spec"]["sourceRef"]["kind"] = "HelmRepository"
    write({"release.yaml": release})
    assert "networkPolicy turns on" in run("check release.yaml", 2)


def test_charts_from_elsewhere_get_one_summary_and_their_changes_are_told():
    for side, version in (("old", "1"), ("new", "2")):
        releases = {
            f"{n}.yaml": item("helm.toolkit.fluxcd.io/v2", "HelmRelease", n) for n in "abcde"
        }
        releases["e.yaml"]["spec"]["chart"] = {"spec": {"version": version}}
        write(releases | {"pods.yaml": PODS}, side)
    assert run("check --strict new", 1).count("did not render 5 sources") == 1
    assert not json.loads(run("check --json new", 0))["complete"]
    assert "changed, but not judged: HelmRelease e" in run("diff old new", 1)


def test_nothing_is_fetched_unless_asked(tmp_path):
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/served.yaml"
        patch = POLICY.replace("5432", "80")
        top = {"resources": ["pods.yaml", url], "patches": [{"patch": patch}]}
        write({"served.yaml": POLICY, "app/pods.yaml": PODS, "app/kustomization.yaml": top})
        try:
            manifests = load("app")
            assert ([each.name for each in manifests.unrendered], asked) == ([url], [])
            assert str(manifests.documents[0].origin).startswith("app/pods.yaml:")
            assert open_ports(load("app", fetch=True), "default") == [80]
        finally:
            server.shutdown()


def test_no_plugin_is_run():
    function = {"config.kubernetes.io/function": "exec: {path: ./plugin}"}
    config = {"apiVersion": "a/v1", "kind": "A", "metadata": {"name": "a", "annotations": function}}
    top = {"resources": ["pods.yaml"], "generators": ["a.yaml"]}
    write({"kustomization.yaml": top, "a.yaml": config, "pods.yaml": PODS})
    write({"plugin": '#!/bin/sh\n: > "$(dirname "$(readlink -f "$0")")/ran"'})
    Path("plugin").chmod(0o755)
    assert [each.reason for each in load(".", fetch=True).unrendered] == ["plugin"]
    assert not Path("ran").exists()


@pytest.mark.parametrize(("files", "program"), [(BASE, "kustomize"), (CHART, "helm")])
def test_a_missing_program_is_named_with_its_install_command(monkeypatch, files, program):
    write(files)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ManifestError, match=f"needs {program}.*brew install {program}"):
        load(".")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"base/kustomization.yaml": "resources: [absent.yaml]"}, "kustomize fails: .*absent.yaml"),
        ({"base/kustomization.yaml": "resources: [.]"}, "cycle"),
        ({"base/kustomization.yaml": "kind: kustomization"}, "fails: '[^']*base': .*is empty"),
        ({"base/kustomization.yaml": "resources: [a\n"}, "kustomization.yaml:.*not valid YAML"),
        ({"base/policy.yaml": POLICY + "\tbad"}, "base/policy.yaml:9: .*tabs"),
        ({"base/policy.yaml": POLICY.replace("ports", "prots")}, "policy.yaml:8: .*mean ports"),
    ],
)
def test_mistakes_are_told_where_they_are(change, message):
    write(BASE | change)
    with pytest.raises(ManifestError, match=message):
        load(".")
