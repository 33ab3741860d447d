"""`ripstop flows`, `learn` and `diff --flows` on files, and the history's export."""

import json
import subprocess

import fastavro
import pytest

from ripstop.flows.record import FlowRecord
from ripstop.flows.writer import FlowWriter
from ripstop.lab.daemon import RIPSTOP
from tests.support.documents import manifest
from tests.support.flows import NOON, flow, pod
from tests.support.peers import ROOT
from tests.support.secure import SecureCluster, run_command

WEB, DB = pod("shop/web-1-a", app="web"), pod("shop/db-0", app="db")
DENIED = {"verdict": "deny", "policy": "NetworkPolicy shop/db", "rule": 2, "origin": "db.yaml:9"}


@pytest.fixture
def log(tmp_path):
    records = [
        *[flow(WEB, DB, 1, port_name="postgres", count=2)] * 2,
        flow(WEB, DB, 2, **DENIED),
        flow("203.0.113.9", WEB, 3, 17, verdict="would-deny", host="b\x1b[2J"),
        FlowRecord(NOON, NOON, NOON, "a", "skipped", count=1234),
    ]
    FlowWriter(tmp_path / "log").write(records)
    return tmp_path / "log"


@pytest.mark.parametrize(
    ("filters", "ports"),
    [
        ("", [1, 2, 3]),
        ("shop/web shop/db", [1, 2]),
        ("web db", [1, 2]),
        ("any 'shop/w*'", [3]),
        ("203.0.113.0/24", [3]),
        ("any any tcp/postgres", [1]),
        ("any any udp", [3]),
        ("any any 2", [2]),
        ("--denied", [2, 3]),
        ("--verdict allow", [1]),
        ("--policy db --host a", [2]),
        ("-l \"app == 'db'\"", [1, 2]),
        ("-n office", []),
        ("--limit 1", [3]),
    ],
)
def test_filters(log, filters, ports):
    answer = json.loads(run_command(f"flows --json --log {log} {filters}"))
    assert [record["port"] for record in answer["flows"]] == ports


def test_the_table_sums_up_says_why_and_keeps_text_harmless(log):
    _, allowed, denied, staged, note = run_command(f"flows --log {log}").splitlines()
    assert allowed.split()[3:8] == ["allow", WEB.name, DB.name, "tcp/1", "4"]
    assert denied.endswith("rule 2 of NetworkPolicy shop/db (db.yaml:9)")
    assert "b\\x1b[2J" in staged
    assert "1,234 packets were over the log's rate limit" in note


def test_follow_prints_what_comes(log):
    command = [*RIPSTOP, "flows", "-f", "--json", "--denied", "--since=99999d", "--log", log]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as follower:
        try:
            assert [json.loads(follower.stdout.readline())["port"] for _ in "ab"] == [2, 3]
            FlowWriter(log).write([flow(WEB, DB, 4), flow(WEB, DB, 5, **DENIED)])
            assert json.loads(follower.stdout.readline())["port"] == 5
        finally:
            follower.kill()


def test_bad_input_is_named(log):
    for line, message in {
        f"flows --log {log} any any tpc/80": "'tpc' is not a protocol",
        f"flows --log {log} any any tcp/99999": "ports to 65535",
        f"flows --log {log} any any tcp/": "is not traffic",
        f"flows --log {log} 10.0.0.0/99": "is not an address or a network",
        f"flows --log {log} ''": "an end is empty",
        f"diff --flows --log {log} /dev/null --from shop/wbe": "no recorded flow is within",
        "history --avro - --json": "not both",
        f"flows --log {log.parent}": "has no .avro files",
        f"flows --log {__file__}": "it is not a flow log",
        f"learn --log {log} -n office": "no traffic of workloads in office",
        f"diff {log}": "need --flows",
    }.items():
        assert message in run_command(line, status=2)


def test_learn_names_what_it_was_asked_for_and_did_not_see(log):
    answer = json.loads(run_command(f"learn --json --log {log} -n shop -n ofice --hosts"))
    assert {each["metadata"]["namespace"] for each in answer["manifests"]} == {"shop"}
    assert "seen in ofice" in answer["notes"][-2]
    assert "for a host endpoint" in answer["notes"][-1]


def test_diff_lists_only_what_the_change_breaks(log):
    shop = ROOT / "examples" / "shop"
    old, line = shop / "workloads.yaml", f"diff --flows --log {log}"
    answer = json.loads(run_command(f"{line} {old} {shop} --json", status=1))
    assert [each["traffic"] for each in answer["would_break"]] == ["tcp/1", "udp/3"]
    assert all("policies.yaml:" in each["origin"] for each in answer["would_break"])
    assert "| `tcp/1` |" in run_command(f"{line} {shop} -o markdown", status=1)
    assert "1 of 1 " in run_command(f"{line} {shop} --from outside", status=1)
    assert "0 of 2 " in run_command(f"{line} {shop} {shop}")


def test_diff_says_that_it_cannot_judge_a_domain_rule(tmp_path):
    FlowWriter(tmp_path / "log").write([flow(WEB, "203.0.113.9", direction="egress")])
    by_domain = [{"action": "Allow", "destination": {"domains": ["example.com"]}}]
    for name, rules in {"with": by_domain, "without": []}.items():
        spec = {"selector": "all()", "types": ["Egress"], "egress": rules}
        (tmp_path / f"{name}.json").write_text(
            json.dumps(manifest("GlobalNetworkPolicy", "p", spec))
        )
    line, doubt = f"diff --flows --log {tmp_path}/log", "only a domain rule could allow: 1."
    assert doubt in run_command(f"{line} {tmp_path}/with.json", status=1)
    assert doubt in run_command(f"{line} {tmp_path}/with.json {tmp_path}/without.json")
    assert doubt not in run_command(f"{line} {tmp_path}/without.json", status=1)


def test_diff_judges_a_domain_rule_by_the_recorded_domains(tmp_path):
    named = flow(WEB, "203.0.113.9", direction="egress", domains=("a.example.com", "b.example"))
    FlowWriter(tmp_path / "log").write([named])
    for name, domain in {"wide": "*.example.com", "narrow": "b.example.com"}.items():
        rules = [{"action": "Allow", "destination": {"domains": [domain]}}]
        policy = manifest("GlobalNetworkPolicy", "p", {"types": ["Egress"], "egress": rules})
        (tmp_path / f"{name}.json").write_text(json.dumps(policy))
    line = f"diff --flows --log {tmp_path}/log {tmp_path}/wide.json"
    assert "0 of 1 " in run_command(line)
    output = run_command(f"{line} {tmp_path}/narrow.json", status=1)
    assert "203.0.113.9 (a.example.com, b.example)" in output and "only a domain" not in output


def test_the_history_exports_as_avro(tmp_path):
    tier = {"apiVersion": "projectcalico.org/v3", "kind": "Tier", "metadata": {"name": "low"}}
    with SecureCluster(tmp_path) as cluster:
        cluster.apply(tier | {"spec": {"order": 1}})
        cluster.admin(f"history --avro {tmp_path}/history.avro")
        assert "cannot write" in cluster.admin(f"history --avro {tmp_path}/no/file", status=2)
    with (tmp_path / "history.avro").open("rb") as file:
        [entry] = fastavro.reader(file)
    assert (entry["action"], entry["changes"][0]["name"]) == ("apply", "low")
