"""Rate limits, Reject and interfaces in the offline tools."""

from dataclasses import replace
from ipaddress import ip_address

import pytest
from click.testing import CliRunner

from ripstop.analysis.diff import diff
from ripstop.analysis.exposure import exposed
from ripstop.analysis.warnings.context import CheckContext
from ripstop.analysis.warnings.shadowing import unreachable_rules
from ripstop.cli.commands import explain as explain_command
from ripstop.cli.reports.diff import as_json, as_markdown, as_text
from ripstop.controller.flows import enricher
from ripstop.flows.record import FlowRecord
from ripstop.host import settings
from ripstop.manifests import loads
from ripstop.policy import Cluster, explain, interfaces
from ripstop.policy.facts import HostFacts, Listener

HOST = """
apiVersion: projectcalico.org/v3
kind: HostEndpoint
metadata: {name: web}
spec: {node: web, interfaceName: "*", expectedIPs: [192.0.2.1]}
---
apiVersion: ripstop/v1
kind: GlobalNetworkPolicy
metadata: {name: p}
spec: {types: [Ingress], ingress: [%s]}
"""
SSH = "protocol: TCP, destination: {ports: [22]}"
ON_WG0 = "{action: Allow, interfaces: [wg0]}"
LIMIT = "rateLimit: {rate: 12/minute, burst: 6}"


def host(rules="", facts=None):
    return Cluster((each.object for each in loads(HOST % rules).documents), facts=facts)


def reason(cluster, port):
    return explain(cluster, "198.51.100.7", "host:web", "tcp", port).checks[-1].reason


def test_explain_tells_of_limits_and_rejects():
    cluster = host(f"{{action: Allow, {SSH}, {LIMIT}}}, {{action: Reject}}")
    assert reason(cluster, 22).endswith("up to 12/minute, burst 6, for each source")
    assert reason(cluster, 80).startswith("rejected by rule 2")
    assert "12/minute" not in reason(host(f"{{action: Allow, {LIMIT}}}"), 22)


def test_explain_says_which_interface_it_assumes(tmp_path):
    (path := tmp_path / "host.yaml").write_text(HOST % ON_WG0)
    question = ["-f", str(path), "198.51.100.7", "host:web", "tcp/80"]
    usual = CliRunner().invoke(explain_command.command, question)
    assert (usual.exit_code, "--interface" in usual.output) == (1, True)
    named = CliRunner().invoke(explain_command.command, [*question, "--interface", "wg0"])
    assert (named.exit_code, "--interface" in named.output) == (0, False)


def test_diff_sees_a_change_on_any_interface():
    result = diff(host(), host(ON_WG0))
    assert result
    assert not result.has_edges
    assert "Opens on wg0" in as_text(result)
    assert "Opens on wg0" in as_markdown(result)
    assert list(as_json(result)["by_interface"]) == ["wg0"]
    assert not diff(host(ON_WG0), host(ON_WG0))


def test_diff_sees_a_limit_go_and_a_reject_come():
    limited = f"{{action: Allow, {SSH}, {LIMIT}}}"
    result = diff(host(limited), host(f"{{action: Allow, {SSH}}}, {{action: Reject}}"))
    assert result
    assert as_text(result).splitlines()[:2] == [
        "Before: ingress rule 1 of GlobalNetworkPolicy p allows each source 12/minute, burst 6",
        "After: ingress rule 2 of GlobalNetworkPolicy p rejects",
    ]
    assert not diff(host(limited), host(f"{{action: Log}}, {limited}"))


def test_exposed_answers_for_each_interface():
    own = {ip_address("192.0.2.1"): "eth0", ip_address("10.7.0.1"): "wg0"}
    facts = HostFacts((), addresses=(ip_address("192.0.2.1"),), interfaces=own)
    facts = replace(facts, listeners=(Listener(6, ip_address("0.0.0.0"), 80),))
    found = exposed(host(ON_WG0, {"web": facts}))
    assert {each.interfaces: each.reach for each in found} == {
        ("eth0",): "nobody",
        ("wg0",): "everyone",
    }


@pytest.mark.parametrize(
    ("first", "second", "is_shadowed"),
    [
        ("interfaces: [wg0]", "protocol: TCP", False),
        ("interfaces: [wg0]", "interfaces: [wg*]", False),
        ("interfaces: [wg*]", "interfaces: [wg0]", True),
        ("notInterfaces: [wg0]", "protocol: TCP", False),
        ("notInterfaces: [wg0]", "notInterfaces: [wg*]", True),
        (LIMIT, "interfaces: [wg0]", True),
    ],
)
def test_check_knows_which_interfaces_a_rule_covers(first, second, is_shadowed):
    cluster = host(f"{{action: Allow, {first}}}, {{action: Deny, {second}}}")
    assert bool(list(unreachable_rules(CheckContext(cluster)))) == is_shadowed


def test_the_flow_log_tells_a_limit_and_a_reject_from_a_deny():
    cluster = host(f"{{action: Allow, {SSH}, {LIMIT}}}, {{action: Reject}}")
    view = enricher._View(list(cluster.objects.values()))

    def why(verdict, rule):
        seen = FlowRecord(verdict=verdict, direction="ingress", policy="GlobalNetworkPolicy p")
        return enricher._with_origin(replace(seen, rule=rule), view).reason

    assert why("allow", 1) == "rule 1 of GlobalNetworkPolicy p"
    assert why("deny", 1) == "over the rate of rule 1 of GlobalNetworkPolicy p"
    assert why("deny", 2) == "rejected by rule 2 of GlobalNetworkPolicy p"


def test_the_model_knows_the_overlays_device():
    assert interfaces.OVERLAY_DEVICE == settings.OVERLAY_DEVICE
