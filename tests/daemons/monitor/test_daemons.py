"""Metrics, health and logs of a real controller and a real agent."""

import json
import re
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from ripstop.lab.daemon import RIPSTOP, Daemon
from ripstop.protocols.admin import AdminClient
from tests.support import peers
from tests.support.controller import eventually
from tests.support.documents import allow, texts
from tests.support.http import fetch
from tests.support.secure import run_command

ALERTS = peers.ROOT / "deploy/prometheus/alerts.yaml"
CONTROLLER, AGENT = 9001, 9002


def status(port, path):
    with suppress(OSError):
        return fetch(port, path).status


def scrape(port):
    families = text_string_to_metric_families(fetch(port, "/metrics").text)
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


@pytest.fixture
def site(netns):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        local = f"unix:{folder}/controller.sock"
        sockets = {"controller": f"--listen={local}", "agent": f"--socket={folder}/agent.sock"}

        def start(name, *options):
            command = [*RIPSTOP, name, f"--data={folder / name}", sockets[name], *options]
            daemon = Daemon(name, command, netns, folder / f"{name}.log")
            daemon.start()
            stack.callback(lambda: print(daemon.log()))
            stack.callback(daemon.kill)
            return daemon

        yield SimpleNamespace(start=start, folder=folder, local=local)


def start_both(site):
    options = "--listen=127.0.0.1:7643", f"--metrics={CONTROLLER}", "--log-format=json"
    controller = site.start("controller", *options)
    eventually(lambda: controller.check() or status(CONTROLLER, "/readyz") == 200)
    pem = site.folder / "node.pem"
    run_command(f"credentials issue one --role node -o {pem}", RIPSTOP_CONTROLLER=site.local)
    agent = site.start("agent", f"--credentials={pem}", f"--metrics={AGENT}")
    eventually(lambda: agent.check() or status(AGENT, "/readyz") == 200)
    with AdminClient([site.local]) as admin:
        revision = admin.apply(texts(allow("guard-db", "api", "db"))).revision
        assert not admin.wait(revision, 60, ["one"])
    return controller, revision


def test_the_metrics_follow_the_cluster_and_cover_the_alerts_and_the_manual(site):
    controller, revision = start_both(site)
    eventually(lambda: scrape(CONTROLLER)["ripstop_controller_hosts", "healthy"] == 1)
    central, own = scrape(CONTROLLER), scrape(AGENT)
    assert central["ripstop_controller_revision",] >= revision
    assert central["ripstop_controller_objects", "GlobalNetworkPolicy"] == 1
    assert central["ripstop_controller_host_revisions_behind", "one"] == 0
    assert central["ripstop_rpc_processing_seconds_count", "apply", "ripstop.Admin", "1"] == 1
    assert own["ripstop_agent_revision",] > 0
    assert own["ripstop_agent_apply_seconds_count",] > 0
    assert own["ripstop_agent_controller_up",] == own["ripstop_agent_healthy",] == 1

    served = fetch(CONTROLLER, "/metrics").text + fetch(AGENT, "/metrics").text
    manual = (peers.ROOT / "docs/operations.md").read_text()
    rules = [
        rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]
    ]
    named = set(re.findall(r"ripstop_\w+", " ".join(rule["expr"] for rule in rules)))
    # This one needs Kubernetes, and the controller's own tests have it.
    named.remove("ripstop_controller_kubernetes_in_sync")
    assert named <= {name for name, *_ in (*central, *own)}
    for name in re.findall(r"# TYPE ripstop_(?:controller|agent|rpc)_(\w+)", served):
        assert f"`{name}`" in manual

    events = [json.loads(line) for line in controller.log().splitlines()]
    assert any(each.get("host") == "one" and each["level"] == "info" for each in events)
    assert any((each.get("revision"), each.get("action")) == (revision, "apply") for each in events)

    subprocess.run(["nft", "flush", "ruleset"], check=True)
    eventually(lambda: scrape(AGENT)["ripstop_agent_repairs_total",] > 0)
    controller.kill()
    eventually(lambda: scrape(AGENT)["ripstop_agent_controller_up",] == 0)
    assert status(AGENT, "/readyz") == 200


def test_an_agent_with_no_policy_is_alive_but_not_ready_and_outlasts_a_taken_port(site):
    with socket.create_server(("127.0.0.1", AGENT)):
        agent = site.start(
            "agent", f"--controller={site.local}", "--name=one", f"--metrics={AGENT}"
        )
        eventually(lambda: agent.check() or "cannot serve metrics" in agent.log())
    eventually(lambda: agent.check() or status(AGENT, "/healthz") == 200)
    eventually(lambda: fetch(AGENT, "/readyz").text == "no policy is enforced yet\n")
    assert status(AGENT, "/readyz") == 503


def test_a_fatal_error_is_a_line_of_json_too(site):
    daemon = site.start("controller", "--log-format=json", "--listen=192.0.2.1:7643")
    assert daemon.process.wait(60) == 2
    last = json.loads(daemon.log().splitlines()[-1])
    assert last["level"] == "critical"
    assert "cannot listen" in last["message"]


@pytest.mark.heavy
def test_promtool_accepts_the_alerts_and_the_metrics(site):
    promtool = peers.CACHE / "prometheus/usr/bin/promtool"
    if not promtool.exists():
        peers.missing("promtool; ./dev setup --all installs it")
    subprocess.run([promtool, "check", "rules", ALERTS], check=True)
    start_both(site)
    for port in (CONTROLLER, AGENT):
        text = fetch(port, "/metrics").text
        subprocess.run([promtool, "check", "metrics"], input=text, text=True, check=True)
