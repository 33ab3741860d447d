"""check, explain, matrix, diff and test, as their users run them."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from ripstop.cli.main import cli
from tests.support.manifests import doc, gnp
from tests.support.peers import outside_data

WORKLOADS = "".join(
    f"""---
apiVersion: v1
kind: Pod
metadata: {{name: {name}, namespace: shop, labels: {{app: {name}}}}}
spec: {{containers: [{{name: main, ports: [{{name: sql, containerPort: 5432}}]}}]}}
"""
    for name in ("web", "api", "db")
)
POLICY = """\
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: db, namespace: shop}
spec:
  podSelector: {matchLabels: {app: db}}
  ingress:
    - from: [{podSelector: {matchLabels: {app: api}}}]
      ports: [{port: 5432}, {port: 8000, endPort: 8100}]
"""
BY_ADDRESS = POLICY + "    - from: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}}]\n"
HTTP_POLICY = """\
apiVersion: projectcalico.org/v3
kind: GlobalNetworkPolicy
metadata: {name: http}
spec: {ingress: [{action: Allow, http: {methods: [GET]}}]}
"""
HEADER = "source\tdestination\tprotocol\tport\tverdict\n"
FILES = "-f pods.yaml -f policy.yaml"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("pods.yaml", WORKLOADS)
    write("policy.yaml", POLICY)


def write(name, text):
    Path(name).write_text(text)


def run(line, status=0, stdin=None):
    result = CliRunner().invoke(cli, line.split(), input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def rows(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_check_counts_what_it_read():
    other = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\n"
    assert rows(run("check . -", stdin=other).stdout) == [
        "4 objects in 3 files; ignored, as they filter no traffic: 1 ConfigMap",
        "valid, with no warnings",
    ]


def test_check_fails_on_a_warning_only_if_strict():
    write("policy.yaml", POLICY.replace("app: api", "app: apy"))
    assert "policy.yaml:7: warning:" in run("check .").stdout
    assert "did you mean 'api'?" in run("check --strict .", 1).stdout
    run("check --strict --ignore selector-matches-nothing .")
    assert "dns-cut-off" in run("check --ignore dns .", 2).stderr


def test_check_writes_errors_to_json_and_sarif():
    write("my policy.yaml", POLICY.replace("ingress:", "ingres:").replace("name: db", "name: x"))
    result = run(f"check {Path.cwd()} --json --sarif out/check.sarif", 2)
    assert "my policy.yaml:6" in result.stderr
    assert json.loads(result.stdout)["errors"][0]["line"] == 6
    (sarif,) = json.loads(Path("out/check.sarif").read_text())["runs"]
    (found,) = sarif["results"]
    assert found["level"] == "error"
    assert found["ruleId"] in {rule["id"] for rule in sarif["tool"]["driver"]["rules"]}
    assert found["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20policy.yaml"},
        "region": {"startLine": 6},
    }


@pytest.mark.parametrize(
    "line",
    ["check .", "explain -f . shop/api shop/db 5432", "matrix -f .", "matrix -f . -o tsv"],
)
def test_unsupported_policy_is_refused_or_marked(line):
    write("http.yaml", HTTP_POLICY)
    assert "http" in run(line, 2).stderr
    assert "left out" in run(f"{line} --skip-unsupported").output


@pytest.mark.parametrize("traffic", ["tcp/5432", "5432", "5432/tcp", "TCP:5432", "tcp/sql"])
def test_explain_names_the_deciding_rule(traffic):
    text = run(f"explain {FILES} shop/api shop/db {traffic}").stdout
    assert text.startswith("ALLOW  shop/api -> shop/db tcp/5432\n")
    assert "allowed by rule 1 of KubernetesNetworkPolicy shop/db (policy.yaml:7)" in text


def test_explain_shows_the_nearest_miss():
    write("policy.yaml", BY_ADDRESS)
    result = json.loads(run(f"explain {FILES} shop/api shop/db tcp/5433 --json", 1).stdout)
    near = result["checks"][1]["nearest_miss"]
    assert (result["verdict"], near["file"], near["line"]) == ("deny", "policy.yaml", 7)
    assert [miss["field"] for miss in near["misses"]] == ["destination.ports"]
    assert "hangs on an address" in result["notes"][0]
    text = run(f"explain {FILES} 10.1.2.3 shop/db udp/53", 1).stdout
    assert "nearest miss: rule 2" in text
    assert "egress from 10.1.2.3: not policed" in text


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        ("shop/wbe shop/db 80", "did you mean shop/web"),
        ("shop/web shop.db 80", "no workload"),
        ("10.0.0.1 10.0.0.2 80", "no policy applies"),
        ("shop/web shop/db tcp", "needs a port"),
        ("shop/web shop/db tcp/65536", "not a port"),
        ("shop/web shop/db tcp/80-90", "is a range"),
        ("shop/web shop/db http/80", "not a protocol"),
        ("shop/web shop/db icmp/300", "not an ICMP message"),
        ("shop/web 2001:db8::1 icmp", "no such flow"),
    ],
)
def test_explain_refuses_a_bad_question(question, cause):
    assert cause in run(f"explain {FILES} {question}", 2).stderr


def test_matrix_as_a_table_and_as_json():
    write("policy.yaml", BY_ADDRESS)
    result = run(f"matrix {FILES} --to shop/db")
    assert rows(result.stdout)[1:3] == [
        "shop/api -> shop/db tcp/5432,8000-8100",
        "10.0.0.0/8 (except 10.1.0.0/16) -> shop/db all",
    ]
    assert "no address yet" in result.stderr
    inside, outside = json.loads(run(f"matrix {FILES} --to shop/db --json").stdout)["allowed"]
    assert inside["traffic"] == [{"protocol": "tcp", "ports": [[5432, 5432], [8000, 8100]]}]
    assert outside["sources"][:2] == ["10.0.0.0/16", "10.2.0.0/15"]


def test_matrix_as_pictures():
    picture = ElementTree.fromstring(run(f"matrix {FILES} -o svg").stdout)
    tips = [title.text for title in picture.findall(".//{*}title")]
    assert {"shop/api → shop/db: tcp/5432,8000-8100", "shop/web → shop/db: denied"} <= set(tips)
    graph = rows(run(f"matrix {FILES} -o dot").stdout)
    assert 'n0 -> n1 [label="tcp/5432,8000-8100"];' in graph


@pytest.mark.parametrize("form", ["svg", "dot", "tsv"])
def test_matrix_says_which_forms_leave_out_possible_pods(form):
    result = run(f"matrix {FILES} -o {form}")
    assert "without pods that are not in the files" in result.stdout
    assert f"-o {form} leaves out pods" in result.stderr


def test_diff_says_once_what_both_sides_lack():
    for side in ("old", "new"):
        Path(side).mkdir()
        write(f"{side}/all.yaml", f"{HTTP_POLICY}{WORKLOADS}")
    notes = run("diff old new --skip-unsupported").stderr
    assert notes.count("incomplete") == notes.count("new/all.yaml") == 1
    write("new/all.yaml", WORKLOADS)
    assert "left out old/all.yaml" in run("diff old new --skip-unsupported", 1).stderr


def test_matrix_rows_pass_until_a_range_moves():
    write("rows.tsv", run(f"matrix {FILES} -o tsv").stdout)
    assert run(f"test {FILES} rows.tsv").stdout.endswith(" passed, 0 failed\n")
    write("policy.yaml", POLICY.replace("8100", "8101"))
    assert run(f"test {FILES} rows.tsv", 1).stdout.endswith(" passed, 1 failed\n")


def test_diff_lists_only_what_changed():
    write("new.yaml", POLICY.replace("8000", "8050").replace("8100", "8200"))
    assert rows(run("diff policy.yaml new.yaml -f pods.yaml", 1).stdout) == [
        "Opens",
        "SOURCE DESTINATION TRAFFIC",
        "shop/api -> shop/db tcp/8101-8200",
        "",
        "Closes",
        "SOURCE DESTINATION TRAFFIC",
        "shop/api -> shop/db tcp/8000-8049",
        "",
        "Traffic opens for 1 pair and closes for 1 pair.",
    ]
    markdown = run("diff policy.yaml new.yaml -f pods.yaml -o markdown", 1).stdout
    assert "| `shop/api` | `shop/db` | `tcp/8101-8200` |" in markdown
    run("diff policy.yaml new.yaml -f pods.yaml --from shop/web")
    run("diff policy.yaml - -f pods.yaml", stdin=POLICY.replace("name: db", "name: renamed"))


def test_diff_sees_replicas_cut_off_from_each_other():
    replicas = """\
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: shop}
spec: {template: {metadata: {labels: {app: db}}}}
"""
    write("replicas.yaml", replicas)
    line = "diff replicas.yaml policy.yaml -f replicas.yaml --from shop/db --json"
    (closed,) = json.loads(run(line, 1).stdout)["closed"]
    assert (closed["destinations"], closed["summary"]) == (["shop/db"], "all")


def test_diff_says_what_it_could_not_judge_and_keeps_names_as_text():
    spec = {"selector": "has(gateway)", "applyOnForward": True, "preDNAT": True}
    policy = {"apiVersion": "projectcalico.org/v3", "kind": "GlobalNetworkPolicy", "spec": spec}
    write("[a](b)@c.yaml", json.dumps(policy | {"metadata": {"name": "db"}}))
    text = run("diff pods.yaml [a](b)@c.yaml -f pods.yaml -o markdown").stdout
    assert "not judged: GlobalNetworkPolicy db (\\[a\\](b)@&#8203;c.yaml:1)" in text


def test_test_explains_failures_and_writes_junit():
    table = "Shop\n\nSource;Destination;Protocol;Port;Verdict\nShop/API;shop/db;TCP;5432;Allow\n"
    write("rows.csv", table + "shop/web;shop/db;tcp;5432;allow\nshop/api;shop/db;tcp;1-7999;deny\n")
    text = run(f"test {FILES} rows.csv --junit report.xml", 1).stdout
    assert "FAIL rows.csv:5: shop/web -> shop/db tcp/5432: expected allow, got deny" in text
    assert "FAIL rows.csv:6: shop/api -> shop/db tcp/5432: expected deny, got allow" in text
    assert "nearest miss: rule 1" in text
    assert text.endswith("\n1 passed, 2 failed\n")
    suite = ElementTree.parse("report.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "2")
    assert "policy.yaml:7" in suite.find("testcase/failure").text
    failures = json.loads(run(f"test {FILES} rows.csv --json", 1).stdout)["failures"]
    assert [(each["line"], each["got"]) for each in failures] == [(5, "deny"), (6, "allow")]


def test_test_reports_every_unknown_name():
    table = HEADER + "shop/wbe\tshop/db\ttcp\t80\tdeny\nshop/web\tshop/db\ttcp\t0\tdeny\n"
    errors = run(f"test {FILES} -", 2, stdin=table).stderr.splitlines()
    assert [line.partition(": ")[0] for line in errors] == ["<stdin>:2", "<stdin>:3", "2 errors"]


@pytest.mark.skipif(sys.platform != "linux", reason="the lab loads only on Linux")
def test_a_lost_probe_is_no_deny(monkeypatch):
    from ripstop.lab.probes import Observation, Outcome

    lost = [Observation(Outcome.LOST, "no route")]
    monkeypatch.setattr("ripstop.lab.one_shot.try_flows", lambda *_, **__: lost)
    table = HEADER + "shop/web\tshop/db\ttcp\t80\tdeny\n"
    text = run(f"test {FILES} - --packets", 1, stdin=table).stdout
    assert "got no verdict" in text
    assert "lab: no route" in text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("check -", "before the pipe"),
        ("check - pods.yaml", "before the pipe"),
        ("matrix -f - -f pods.yaml", "before the pipe"),
        ("diff - policy.yaml -f pods.yaml", "before the pipe"),
        ("test -f - -", "read once"),
        ("matrix -f policy.yaml", "no workloads"),
        ("diff policy.yaml policy.yaml", "no workloads"),
        ("diff policy.yaml pods.yaml", "no workloads"),
        ("test -f policy.yaml empty.tsv", "no workloads"),
        (f"test {FILES} empty.tsv", "no rows"),
        (f"test {FILES} empty.tsv --hosts 3", "add --packets"),
        (f"matrix {FILES} --from shop/wbe", "did you mean shop/web"),
        ("matrix --controller unix:absent.sock", "give -f PATH"),
    ],
)
def test_nothing_is_green_by_accident(line, cause):
    write("empty.tsv", HEADER)
    assert cause in run(line, 2).stderr


def test_the_offline_commands_load_nothing_that_needs_linux_or_a_cluster():
    write("rows.tsv", HEADER + "shop/web\tshop/db\ttcp\t80\tdeny\n")
    script = """
import contextlib, sys
from ripstop.cli.main import cli
for line in sys.argv[1:]:
    with contextlib.suppress(SystemExit):
        cli(line.split())
print(*sys.modules)
"""
    lines = "check .", "explain -f . shop/web shop/db 80", "matrix -f .", "diff . ."
    command = [sys.executable, "-c", script, *lines, "test -f . rows.tsv"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "1 passed, 0 failed" in done.stdout
    loaded = set(done.stdout.splitlines()[-1].split())
    assert not loaded & {"ripstop.kernel", "ripstop.rpc", "ripstop.agent", "google.protobuf"}


@pytest.mark.parametrize("case", outside_data("inputs/verdicts/*"))
def test_outside_cases_pass(case):
    assert run(f"test -f {case}/input {case}/expected.tsv").stdout.endswith(", 0 failed\n")


def test_host_policy_that_cannot_be_applied_without_a_node_is_noted():
    daemons = doc("DaemonSet", "exporter", "template: {spec: {hostNetwork: true}}")
    write("daemons.yaml", daemons)
    write("host.yaml", doc("HostEndpoint", "h", "{node: h, interfaceName: eth0}"))
    write("forward.yaml", gnp("{applyOnForward: true, selector: '!has(app)'}"))
    assert "no node" not in run(f"matrix {FILES} -f daemons.yaml").stderr
    assert "no node" not in run(f"matrix {FILES} -f host.yaml").stderr
    answer = run(f"explain {FILES} -f host.yaml -f daemons.yaml shop/web exporter 9100")
    assert "its host is not known" in answer.stdout
    assert "no node yet for default/exporter, so" in answer.stderr
    assert "no node yet for shop/api" in run(f"matrix {FILES} -f host.yaml -f forward.yaml").stderr


def test_what_is_not_read_is_a_warning_and_a_note():
    write("policy.yaml", POLICY + "    -\n")
    assert "policy.yaml:9: warning: spec.ingress[1]" in run("check --strict .", 1).stdout
    assert "allows everything" in run("matrix -f .").stderr
    run("check --strict --ignore not-read .")


@pytest.mark.parametrize(
    ("service", "warns"),
    [("name: dbb", True), ("name: db", False), ("name: x, namespace: elsewhere", False)],
)
def test_a_rule_that_names_an_absent_service_is_warned_of(service, warns):
    write(
        "policy.yaml",
        f"""\
{{apiVersion: v1, kind: Service, metadata: {{name: db, namespace: shop}}}}
---
apiVersion: projectcalico.org/v3
kind: NetworkPolicy
metadata: {{name: p, namespace: shop}}
spec: {{ingress: [{{action: Deny, source: {{services: {{{service}}}}}}}, {{action: Allow}}]}}
""",
    )
    assert ("there is no Service" in run("check .").stdout) is warns
