"""Messages point at the real cause."""

import pytest

from ripstop.analysis.nearest import nearest_miss
from ripstop.analysis.warnings import find_warnings
from ripstop.policy import explain
from tests.support.manifests import cluster_of, doc, pod


def test_a_nearest_miss_names_host_network():
    rule = "{ingress: [{from: [{podSelector: {matchLabels: {app: agent}}}]}]}"
    agent = pod("shop/agent", "{app: agent}", "{hostNetwork: true}")
    cluster = cluster_of(agent, pod("shop/db"), doc("KubernetesNetworkPolicy", "shop/p", rule))
    verdict = explain(cluster, "shop/agent", "shop/db", "tcp", 80)
    [miss] = nearest_miss(cluster, verdict.flow, verdict.checks[-1]).misses
    assert "hostNetwork" in str(miss)


@pytest.mark.parametrize(
    ("labels", "hint"),
    [
        ("team: a", None),
        ("app.kubernetes.io/name: db, app.kubernetes.io/instance: a", None),
        ("app.kubernetes.io/instance: a", None),
        ("app.kubernetes.io/nme: db", "did you mean the label 'app.kubernetes.io/name'?"),
    ],
)
def test_a_suggestion_is_another_label_and_a_close_one(labels, hint):
    cluster = cluster_of(
        doc("Namespace", "shop", labels="{team: a}"),
        pod("shop/db", "{app.kubernetes.io/name: db}"),
        doc("KubernetesNetworkPolicy", "shop/p", f"podSelector: {{matchLabels: {{{labels}}}}}"),
    )
    [finding] = find_warnings(cluster)
    assert finding.cure == hint if hint else "did you mean" not in finding.cure
