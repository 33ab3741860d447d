"""Services as destinations, the pods of StatefulSets and operators, and expectations over sets."""

import json
import shlex

import pytest
from click.testing import CliRunner

from ripstop.cli.main import cli
from ripstop.manifests import loads
from ripstop.policy import explain

SHOP = """
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Pod, metadata: {name: web, namespace: shop, labels: {app: web}}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: api, namespace: shop, labels: {app: api}}
    spec: {containers: [{ports: [{name: http, containerPort: 8080}]}]}
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: db, namespace: shop}
    spec: {replicas: 3, template: {metadata: {labels: {app: db}}}}
  - apiVersion: v1
    kind: Service
    metadata: {name: front, namespace: shop}
    spec: {selector: {app: api}, clusterIP: 10.96.0.7, ports: [{port: 80, targetPort: http}]}
  - apiVersion: v1
    kind: Service
    metadata: {name: db, namespace: shop}
    spec: {selector: {app: db}, clusterIP: None, ports: [{port: 1, targetPort: 5432}]}
  - apiVersion: v1
    kind: Service
    metadata: {name: cache, namespace: shop}
    spec: {selector: {app: cache}, ports: [{port: 6379}]}
  - apiVersion: v1
    kind: Service
    metadata: {name: bank, namespace: shop}
    spec: {type: ExternalName, externalName: bank.example.com}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: api, namespace: shop}
spec:
  podSelector: {matchLabels: {app: api}}
  ingress: [{from: [{podSelector: {matchLabels: {app: web}}}], ports: [{port: 8080}]}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: db, namespace: shop}
spec:
  podSelector: {matchLabels: {app: db}}
  ingress:
    - from: [{podSelector: {matchLabels: {app: api}}}]
      ports: [{port: 5432}]
"""
SECOND_POD = """---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: second, namespace: shop}
spec:
  podSelector: {matchLabels: {statefulset.kubernetes.io/pod-name: db-1}}
  ingress: [{from: [{podSelector: {matchLabels: {app: web}}}]}]
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, status, text=SHOP, row=""):
        (tmp_path / "old.yaml").write_text(SHOP)
        (tmp_path / "shop.yaml").write_text(text)
        (tmp_path / "rows").write_text(f"source;destination;protocol;port;verdict\n{row}\n")
        result = CliRunner().invoke(cli, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.mark.parametrize(
    "name",
    ["front.shop.svc.cluster.local", "front.shop", "10.96.0.7", "service:shop/front", "shop/front"],
)
def test_a_service_is_judged_at_its_backend(run, name):
    output = run(f"explain -f shop.yaml shop/web {name} tcp/80", 0)
    assert "Service shop/front tcp/80 leads to shop/api tcp/8080" in output
    run(f"explain -f shop.yaml shop/db {name} tcp/80", 1)
    assert "only tcp/80" in run(f"explain -f shop.yaml shop/web {name} tcp/8080", 2)
    assert not explain(loads(SHOP).cluster(), "shop/db", name, "tcp", 80)


@pytest.mark.parametrize(
    ("question", "status", "words"),
    [
        ("db.shop.svc tcp/5432", 0, "leads to shop/db tcp/5432"),
        ("db.shop.svc tcp/1", 1, "leads to shop/db tcp/1"),
        ("db-2.db.shop.svc tcp/5432", 0, "leads to shop/db"),
        ("cache.shop.svc tcp/6379", 0, "leads to shop/{app=cache}"),
        ("bank.shop.svc tcp/443", 0, "leads to bank.example.com"),
        ("frnt.shop.svc.cluster.local tcp/80", 2, "did you mean shop/front"),
    ],
)
def test_other_sorts_of_service(run, question, status, words):
    assert words in run(f"explain -f shop.yaml shop/api {question}", status)


def test_a_cluster_ip_is_no_outside_address_in_a_matrix(run):
    rule = "  egress: [{to: [{ipBlock: {cidr: 10.96.0.7/32}}]}]\n"
    assert "10.96.0.7/32" not in run("matrix -f shop.yaml --from shop/db", 0, SHOP + rule)
    assert "cluster-ip-in-rule" in run("check --strict shop.yaml", 1, SHOP + rule)


def test_opening_a_services_port_is_warned_of(run):
    run("check --strict shop.yaml", 0)
    output = run("check --strict shop.yaml", 1, SHOP.replace("[{port: 8080}]", "[{port: 80}]"))
    assert "the port of Service shop/front, but policy sees its target port 8080" in output
    run("check --strict shop.yaml", 0, SHOP.replace("[{port: 8080}]", "[{port: 80}, {port: http}]"))


def test_a_stateful_sets_pods_are_told_apart_where_a_policy_does(run):
    text = SHOP + SECOND_POD
    run("explain -f shop.yaml shop/web shop/db-0 tcp/1", 1, text)
    assert "the pods differ" in run("explain -f shop.yaml shop/web shop/db tcp/1", 0, text)
    assert "shop/db-1" in run("test -f shop.yaml rows", 1, text, "shop/web;shop/db;tcp;1;deny")
    change = json.loads(run("diff old.yaml shop.yaml --json", 1, text))
    assert [(row["sources"], row["destinations"]) for row in change["opened"]] == [
        (["shop/web"], ["shop/db-1"])
    ]
    assert not change["added"]


def test_an_explanation_keeps_to_one_name_for_an_operators_pods(run):
    text = SHOP + "---\napiVersion: monitoring.coreos.com/v1\nkind: Prometheus\nmetadata: {name: a}"
    output = run("explain -f shop.yaml shop/web default/prometheus-a 9090", 0, text)
    assert "ingress to default/prometheus-a" in output


def test_an_operators_pods_are_known(run):
    text = """
apiVersion: monitoring.coreos.com/v1
kind: Prometheus
metadata: {name: k8s, namespace: watch}
spec: {podMetadata: {labels: {team: ops}}}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: ignored}
---
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata: {name: pg, namespace: watch}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: pg, namespace: watch}
spec:
  podSelector: {matchLabels: {cnpg.io/cluster: pg}}
  ingress:
    - from: [{podSelector: {matchLabels: {app.kubernetes.io/name: prometheus, team: ops}}}]
      ports: [{port: metrics}]
"""
    run("check --strict shop.yaml", 0, text)
    run("explain -f shop.yaml watch/prometheus-k8s watch/pg tcp/9187", 0, text)
    run("explain -f shop.yaml watch/prometheus-k8s watch/pg tcp/5432", 1, text)


@pytest.mark.parametrize(
    ("row", "status", "words"),
    [
        ("* except shop/{app=api};shop/db;any;;deny", 0, "1 passed"),
        ("* except shop/api;shop/db;tcp;any;deny", 1, "shop/{app=api} -> shop/db tcp/5432"),
        ("outside, 10.0.0.0/8;shop/{app in {'api', 'db'}};any;;deny", 0, "1 passed"),
        ("10.0.0.0/8 except 10.0.0.0/9;shop/*;udp;53;deny", 1, "10.128.0.1 -> shop/web udp/53"),
        ("shop/{app=api};shop/{app=db};tcp;5432;allow", 0, "1 passed"),
        ("shop/{app=api};shop/db;tcp;5432-5433;allow", 1, "tcp/5433"),
        ("*/{app=api};shop/db;tcp;5432;allow", 1, "any pod with app=api in any other namespace"),
        ("*/* except shop/{app=web};front.shop.svc;tcp;80;deny", 0, "1 passed"),
        ("shop/*;front.shop.svc;tcp;80;deny", 1, "shop/web -> shop/api tcp/8080"),
        ("shop/{app=apy};shop/db;tcp;5432;deny", 0, "no workload in these files is in"),
        ("shop/*;api.example.com;icmp;8;allow", 0, "1 passed"),
        ("app=api;shop/db;tcp;1;deny", 2, "write labels in braces"),
        ("shop/x*;shop/db;tcp;1;deny", 2, "names no workload"),
        ("shop/{app=};shop/{app &};tcp;1;deny", 2, "neither labels nor a selector"),
        ("outside;outside;tcp;1;deny", 2, "nothing is tested"),
    ],
)
def test_expectations_over_sets(run, row, status, words):
    assert words in run("test -f shop.yaml rows", status, row=row)


def test_policy_tests_among_the_manifests_are_run(run):
    test = """---
apiVersion: ripstop/v1
kind: PolicyTest
metadata: {name: db}
spec:
  expect:
    - {source: shop/api, destination: shop/db, port: 5432, verdict: allow}
    - {source: "* except shop/{app=api}", destination: "shop/{app=db}", verdict: deny}
"""
    assert "hold no PolicyTest" in run("test -f shop.yaml", 2)
    assert "2 passed" in run("test -f shop.yaml", 0, SHOP + test)
    assert "FAIL PolicyTest db, expectation 2" in run(
        "test -f shop.yaml", 1, SHOP + SECOND_POD + test
    )


def test_unrendered_charts_may_hold_what_a_selector_is_for(run):
    typo = SHOP.replace("{matchLabels: {app: web}}", "{matchLabels: {app: wbe}}")
    release = """---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: other, namespace: shop}
spec: {chart: {spec: {chart: other, sourceRef: {kind: HelmRepository, name: other}}}}
"""
    assert "selector-matches-nothing" in run("check shop.yaml", 0, typo)
    assert "selector-matches-nothing" not in run("check shop.yaml", 0, typo + release)
