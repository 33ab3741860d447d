import json
import logging

import pytest

from ripstop.protocols.trust.tokens import JoinToken
from tests.support.documents import workload
from tests.support.secure import SecureCluster, run_command

DB_HOST = {
    "apiVersion": "projectcalico.org/v3",
    "kind": "HostEndpoint",
    "metadata": {"name": "db-eth0", "labels": {"role": "db"}},
    "spec": {"node": "db", "expectedIPs": ["192.0.2.5"]},
}
POOL = {
    "apiVersion": "projectcalico.org/v3",
    "kind": "IPPool",
    "metadata": {"name": "pool"},
    "spec": {"cidr": "10.9.0.0/16"},
}
WEB_TO_DB = {
    "apiVersion": "projectcalico.org/v3",
    "kind": "GlobalNetworkPolicy",
    "metadata": {"name": "db"},
    "spec": {
        "selector": "role == 'db'",
        "ingress": [{"action": "Allow", "source": {"selector": "role == 'web'"}}],
    },
}


def changed(token, part):
    parts = token.split("-")
    parts[part] = parts[part][::-1]
    return "-".join(parts)


def test_one_token_joins_many_hosts_at_any_controller_and_is_kept_nowhere(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    with SecureCluster(tmp_path, controllers=2) as cluster:
        token = cluster.invite()
        cluster.admin("status", RIPSTOP_CONTROLLER=cluster.local[:-1] + "1")
        for name, address in zip("ab", cluster.addresses, strict=True):
            assert f"joined as {name}" in cluster.join(name, token=token, address=address)
        shown = cluster.admin("credentials list") + cluster.admin("history") + caplog.text
    secret = JoinToken.parse(token).secret
    assert secret.hex() not in shown
    assert "PRIVATE KEY" not in shown
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        assert path.stat().st_mode & 0o777 == 0o600
        assert secret not in path.read_bytes()


@pytest.mark.parametrize(
    ("part", "message"), [(1, "another cluster's"), (2, "join token"), (3, "was not sent")]
)
def test_a_wrong_token_joins_nothing(cluster, tmp_path, part, message):
    assert message in cluster.join("web", token=changed(cluster.invite(), part), status=2)
    assert not (tmp_path / "web" / "node.pem").exists()
    assert "no host has joined" in cluster.admin("status")


def test_tokens_expire_and_can_be_revoked(cluster, clock):
    short, revoked = cluster.invite("--valid-for 10m"), cluster.invite()
    cluster.admin(f"credentials revoke token {JoinToken.parse(revoked).id}")
    assert "revoked" in cluster.join("a", token=revoked, status=2)
    clock(601)
    assert "expired" in cluster.join("a", token=short, status=2)


def test_a_name_is_taken_over_only_by_a_token_made_for_it(cluster):
    old = cluster.node("web")
    assert "is taken" in cluster.join("web", data="rival", status=2)
    token = cluster.invite("--name web")
    assert "is for the host web" in cluster.join("db", token=token, status=2)
    cluster.join("web", token=token, data="rebuilt")
    assert "spent" in cluster.join("web", token=token, data="rival", status=2)
    assert "replaced" in run_command(f"status --credentials {old}", status=2)


def test_a_host_that_was_thrown_out_cannot_return_on_its_old_token(cluster):
    token = cluster.invite()
    cluster.join("web", token=token)
    cluster.admin("remove-host web")
    assert "is taken" in cluster.join("web", token=token, status=2)


def test_a_name_that_the_manifests_give_to_another_address_is_not_free(cluster):
    cluster.apply(DB_HOST)
    assert "by other addresses" in cluster.join("db", status=2)
    cluster.join("db", token=cluster.invite("--name db"))


def test_joining_twice_changes_nothing_and_another_cluster_is_refused(cluster, tmp_path):
    cluster.join("web")
    assert "already a member" in cluster.join("web")
    with SecureCluster(tmp_path / "other") as other:
        refusal = cluster.join("web", token=other.invite(), address=other.address, status=2)
    assert "belongs to another cluster" in refusal


def test_join_starts_the_service_only_if_it_would_read_those_credentials(
    cluster, tmp_path, monkeypatch
):
    systemctl, calls = tmp_path / "systemctl", tmp_path / "calls"
    systemctl.write_text(f'#!/bin/sh\necho "$1:${{2%.service}}" >>{calls}\n')
    systemctl.chmod(0o755)
    (tmp_path / "ripstop.toml").write_text('[agent]\ndata = "state"\nbackend = "auto"\n')
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("ripstop.cli.units.SYSTEMD_RUNS", tmp_path)
    monkeypatch.setattr("ripstop.cli.settings.DEFAULT_FILE", tmp_path / "ripstop.toml")
    assert "now run: ripstop agent" in cluster.join("elsewhere")
    run_command(f"join {cluster.address}", RIPSTOP_TOKEN=cluster.invite(), RIPSTOP_CONFIG=None)
    assert [call for call in calls.read_text().split() if not call.startswith(("is-", "cat"))] == [
        "enable:ripstop-agent",
        "disable:ripstop-up",
        "stop:ripstop-up",
        "restart:ripstop-agent",
    ]
    assert (tmp_path / "state/node.pem").exists()

    (tmp_path / "ripstop.toml").write_text('[up]\nfile = "a"\nfailsafe_inbound = ["tcp:23"]\n')
    refusal = run_command(f"join {cluster.address}", status=2, RIPSTOP_CONFIG=None)
    assert "first give [agent] these settings too: failsafe-inbound\n" in refusal


@pytest.mark.parametrize("address", ["192.0.2.5", "192.0.2.6", "10.0.0.1", "10.9.3.4"])
def test_a_host_cannot_propose_an_address_that_is_not_its_own(cluster, address):
    cluster.apply(DB_HOST, POOL, workload("w", "db", "10.0.0.1"))
    cluster.join("first", "--label role=web --address 192.0.2.6")
    assert "belongs to" in cluster.join("web", f"--label a=b --address {address}", status=2)
    assert "web" not in cluster.admin("credentials list")


def test_labels_that_a_host_gives_itself_count_only_once_an_admin_accepts_them(cluster):
    cluster.apply(DB_HOST, WEB_TO_DB)
    cluster.join("web", "--label role=web --address 192.0.2.7")
    question = "explain 192.0.2.7 host:db-eth0 tcp/5432"
    cluster.admin(question, status=1)
    assert "web at 192.0.2.7: role=web ripstop/host=web" in cluster.admin("enforce web --dry-run")
    cluster.admin(question, status=1)

    cluster.admin("explain 198.51.100.1 host:web tcp/80")

    cluster.admin("enforce web --labels-only")
    cluster.admin(question)
    cluster.admin("get hostendpoint web", status=2)

    cluster.admin("enforce web --confirm-within 10m")
    cluster.admin(question)
    assert json.loads(cluster.admin("get globalnetworksets --json"))["items"] == []
    cluster.admin("confirm --undo")
    cluster.admin("get hostendpoint web", status=2)
    assert "created HostEndpoint web" in cluster.admin("enforce web")


def test_a_rule_for_hosts_can_shut_out_workloads_with_the_same_labels(cluster):
    source = {"selector": "has(ripstop/host) && role == 'web'", "namespaceSelector": "global()"}
    spec = WEB_TO_DB["spec"] | {"ingress": [{"action": "Allow", "source": source}]}
    lookalike = workload("w", "web", "10.0.0.1", role="web", **{"ripstop/host": "web"})
    cluster.apply(DB_HOST, WEB_TO_DB | {"spec": spec}, lookalike)
    cluster.join("web", "--label role=web --address 192.0.2.7")
    cluster.admin("enforce web")
    cluster.admin("explain host:web host:db-eth0 tcp/5432")
    assert "GlobalNetworkPolicy db" in cluster.admin("explain w host:db-eth0 tcp/5432", status=1)


def test_a_dry_run_shows_what_enforcing_closes(cluster):
    cluster.apply(WEB_TO_DB)
    cluster.join("db", "--label role=db --address 192.0.2.5")
    connections = json.loads(cluster.admin("enforce db --dry-run --json"))["connections"]
    assert "host:db" in json.dumps(connections["closed"])
    assert not connections["opened"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a/b", "", "is not a name"),
        ("web", "--label role", "KEY=VALUE"),
        ("web", "--label 'a b=c'", "not a label key"),
        ("web", "--label a=b --address nowhere", "not a single address"),
    ],
)
def test_bad_input_joins_nothing(cluster, name, options, message):
    assert message in cluster.join(name, options, data="data", status=2)
    assert "no host has joined" in cluster.admin("status")
