"""A domain as the destination in explain, test, matrix and diff."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from ripstop.cli.main import cli
from tests.support.lab import ripstop

CLUSTER = """
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Pod, metadata: {name: web, namespace: shop, labels: {app: web}}}
  - {apiVersion: v1, kind: Pod, metadata: {name: job, namespace: shop, labels: {app: job}}}
  - {apiVersion: v1, kind: Pod, metadata: {name: bot, namespace: shop, labels: {app: bot}}}
---
apiVersion: projectcalico.org/v3
kind: HostEndpoint
metadata: {name: gate, labels: {app: web}}
spec: {node: gate, interfaceName: eth0, expectedIPs: [192.0.2.1, "2001:db8::1"]}
---
apiVersion: projectcalico.org/v3
kind: GlobalNetworkSet
metadata: {name: mirrors, labels: {kind: mirror}}
spec: {allowedEgressDomains: ["*.debian.example"]}
---
apiVersion: projectcalico.org/v3
kind: GlobalNetworkPolicy
metadata: {name: jobs}
spec:
  selector: app == 'job'
  egress:
    - {action: Deny, destination: {nets: [198.18.0.0/15]}}
    - {action: Allow, destination: {selector: kind == 'mirror'}}
---
apiVersion: policy.networking.k8s.io/v1alpha1
kind: AdminNetworkPolicy
metadata: {name: bots}
spec:
  priority: 1
  subject: {pods: {namespaceSelector: {}, podSelector: {matchLabels: {app: bot}}}}
  egress:
    - {action: Allow, to: [{domainNames: ["*.chat.example"]}]}
    - {action: Deny, to: [{networks: [0.0.0.0/0, "::/0"]}]}
---
apiVersion: projectcalico.org/v3
kind: GlobalNetworkPolicy
metadata: {name: payments}
spec:
  selector: app == 'web'
  egress:
    - {action: Allow, protocol: TCP, destination: {domains: [api.pay.example], ports: [443]}}
"""
TABLE = """source,destination,protocol,port,verdict
shop/web,api.pay.example,tcp,443,allow
shop/web,API.pay.example.,tcp,80,deny
shop/web,pay.example,tcp,443,deny
shop/web,deb.debian.example,tcp,443,deny
shop/job,deb.debian.example,tcp,80,allow
shop/job,*.debian.example,udp,123,allow
shop/job,debian.example,tcp,80,deny
shop/job,api.pay.example,tcp,443,deny
shop/bot,a.b.chat.example,tcp,443,allow
shop/bot,api.pay.example,tcp,443,deny
host:gate,api.pay.example,tcp,443,allow
host:gate,deb.debian.example,tcp,443,deny
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cluster.yaml").write_text(CLUSTER)
    Path("table.csv").write_text(TABLE)


def run(line, status=0):
    result = CliRunner().invoke(cli, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_explain_names_the_rule_and_takes_no_domain_as_the_source():
    assert "payments" in run("explain -f cluster.yaml shop/web api.pay.example tcp/443").stdout
    denied = run("explain -f cluster.yaml shop/web other.example tcp/443", 1).stdout
    assert "api.pay.example" in denied
    refusal = run("explain -f cluster.yaml api.pay.example shop/web tcp/443", 2).stderr
    assert "can only be the destination" in refusal


def test_a_table_of_expectations():
    assert "12 passed, 0 failed" in run("test -f cluster.yaml table.csv").stdout


def test_the_matrix_has_the_rules_domains_and_any_other_that_is_asked_for():
    whole = run("matrix -f cluster.yaml --json").stdout
    assert all(name in whole for name in ("api.pay.example", "*.debian.example", "*.chat.example"))
    narrow = run("matrix -f cluster.yaml --to deb.debian.example --json").stdout
    assert "shop/job" in narrow
    assert "api.pay.example" not in narrow


def test_a_diff_shows_a_changed_domain():
    Path("new.yaml").write_text(CLUSTER.replace("api.pay.example", "v2.pay.example"))
    result = CliRunner().invoke(cli, ["diff", "cluster.yaml", "new.yaml"])
    opens, closes = result.stdout.split("Closes\n")
    assert "shop/web, host:gate  ->  v2.pay.example  tcp/443" in opens
    assert "shop/web, host:gate  ->  api.pay.example  tcp/443" in closes


@pytest.mark.heavy
@pytest.mark.parametrize(("backend", "version"), [("nftables", 6), ("iptables", 4)])
def test_packets_agree(netns, backend, version):
    options = "--packets", f"--backend={backend}", f"--ip-version={version}"
    done = ripstop("test", "-f", "cluster.yaml", "table.csv", *options)
    assert "12 passed, 0 failed" in done.stdout, done.stdout + done.stderr
