import json

import pytest
from click.testing import CliRunner

from ripstop.cli.main import cli
from ripstop.manifests import to_yaml
from tests.support.controller import ControllerThread
from tests.support.documents import allow, workload

WEB = workload("web", "a", "10.0.0.1", app="web")
DB = workload("db", "b", "10.0.0.2", app="db")
ONLY_API = allow("guard-db", "api", "db")


@pytest.fixture
def ripstop(tmp_path):
    def run(line, *manifests, text=None, status=0):
        arguments = line.split()
        if manifests or text:
            (tmp_path / "input.yaml").write_text(text or to_yaml(manifests))
            arguments += ["-f", str(tmp_path / "input.yaml")]
        environment = {"RIPSTOP_CONTROLLER": server.address}
        result = CliRunner().invoke(cli, arguments, env=environment, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    with ControllerThread(tmp_path) as server:
        run("apply", WEB, DB)
        yield run


def test_what_get_prints_applies_unchanged(ripstop):
    ripstop("apply", ONLY_API)
    for form in ("yaml", "json"):
        assert "0 changed, 3 unchanged" in ripstop("apply", text=ripstop(f"get all -o {form}"))
    assert "tier default, no order, ingress" in ripstop("get gnp")


def test_kubernetes_policy_with_no_pods_gets_a_warning(ripstop):
    policy = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: a}}"
    pod = "{apiVersion: v1, kind: Pod, metadata: {name: a}}"
    assert "selects only Kubernetes pods" in ripstop("apply", text=policy)
    assert "warning" not in ripstop("apply", text=f"{policy}\n---\n{pod}")
    assert "warning" not in ripstop("apply", ONLY_API)


def test_a_deny_that_can_match_nothing_gets_a_warning(ripstop):
    head = "apiVersion: projectcalico.org/v3\nkind: GlobalNetworkPolicy\nmetadata: {name: a}\n"
    deny = "[{action: Deny, protocol: TCP, destination: {ports: ['80-90']}}]"
    said = ripstop("apply", text=f"{head}spec: {{ingress: {deny}}}")
    assert "input.yaml:4: in ingress rule 1" in said and 'write the range as "80:90"' in said
    unused = f"{head}spec: {{types: [Egress], ingress: [{{action: Deny}}]}}"
    assert "add Ingress to `types`" in ripstop("apply", text=unused)
    assert "warning" not in ripstop(
        "apply", text=f"{head}spec: {{ingress: {deny}}}".replace("0-", "0:")
    )


def test_an_edit_of_a_stale_copy_is_refused(ripstop):
    copy = ripstop("get wep web -o yaml")
    ripstop("apply", text=copy.replace("app: web", "app: mine"))
    refusal = ripstop("apply", text=copy.replace("app: web", "app: yours"), status=2)
    assert "input.yaml:" in refusal
    assert "get it again" in refusal


def test_a_dry_run_shows_the_connections_that_close(ripstop):
    result = json.loads(ripstop("apply --dry-run --json", ONLY_API))
    assert "default/web" in json.dumps(result["connections"]["closed"])
    assert not result["connections"]["opened"]
    assert "created GlobalNetworkPolicy guard-db" in ripstop("apply --dry-run", ONLY_API)
    assert json.loads(ripstop("status --json"))["revision"] == 1


def test_explain_asks_the_live_cluster(ripstop):
    ripstop("explain default/web default/db tcp/80")
    ripstop("apply", ONLY_API)
    assert "input.yaml:" in ripstop("explain default/web default/db tcp/80", status=1)


def test_delete_history_and_rollback(ripstop):
    ripstop("delete workloadendpoint web")
    assert "there is no" in ripstop("get wep web", status=2)
    assert "deleted WorkloadEndpoint default/web" in ripstop("history")
    assert "created WorkloadEndpoint default/web" in ripstop("rollback 1")
    ripstop("delete", WEB, DB)
    assert json.loads(ripstop("get all --json"))["items"] == []


def test_a_trial_is_confirmed_or_undone(ripstop):
    ripstop("apply --confirm-within 10m", ONLY_API)
    assert "ripstop confirm" in ripstop("status")
    assert "awaits `ripstop confirm`" in ripstop("delete wep web --timeout 1ms", status=2)
    assert "deleted GlobalNetworkPolicy guard-db" in ripstop("confirm --undo")
    ripstop("apply --confirm-within 10m", ONLY_API)
    ripstop("confirm")
    assert json.loads(ripstop("status --json"))["trial"] is None


@pytest.mark.parametrize(
    ("line", "text", "message"),
    [
        ("apply --prune", "# empty\n", "nothing to apply"),
        ("apply --confirm-within soon", "{}", "not a duration"),
        ("get polcy", None, "polcy"),
        ("delete wep", None, "at least one NAME"),
        ("status --controller unix:/nowhere/controller.sock", None, "cannot reach"),
    ],
)
def test_bad_input_exits_2_and_changes_nothing(ripstop, line, text, message):
    assert message in ripstop(line, text=text, status=2)
    assert json.loads(ripstop("status --json"))["revision"] == 1
