"""Real Felix, with its own dataplane, gives random policies the verdicts that we give them.

Only Calico's own kinds take part: the others reach Felix through a Kubernetes API server.
"""

from collections import Counter
from contextlib import ExitStack

import pytest

from ripstop.lab.network import LabNetwork
from ripstop.lab.plan import plan_lab
from ripstop.policy.failsafes import Failsafe
from ripstop.policy.network import TCP, UDP
from ripstop.policy.policies import Direction
from tests.support.felix import felix_program
from tests.support.felix_lab import FelixHosts
from tests.support.lab import disagreements, documents_of, model, random_flows, size
from tests.support.random_labs import PROBES_A_CLUSTER, random_manifests

CONTROL_PLANE = (179, 2379, 2380, 5473, 6443, 6666, 6667)
CALICO_FAILSAFES = (
    *(Failsafe(Direction.INGRESS, TCP, port) for port in (22, *CONTROL_PLANE)),
    Failsafe(Direction.INGRESS, UDP, 68),
    *(Failsafe(Direction.EGRESS, TCP, port) for port in CONTROL_PLANE),
    *(Failsafe(Direction.EGRESS, UDP, port) for port in (53, 67)),
)


def drawn(seed, mode):
    manifests = random_manifests(seed, kubernetes=False, host_endpoints=True)
    if mode == "Enabled":
        # Felix 3.32 panics on these: nft 1.0.6 refuses the rule that it writes for an ICMP code.
        specs = (manifest.get("spec", {}) for manifest in manifests)
        for rule in (r for s in specs for way in ("ingress", "egress") for r in s.get(way, ())):
            for match in ("icmp", "notICMP"):
                rule.get(match, {}).pop("code", None)
    return documents_of(manifests)


@pytest.mark.heavy
@pytest.mark.timeout(0)
@pytest.mark.parametrize("mode", ["Disabled", "Enabled"], ids=["iptables", "nftables"])
def test_felix_agrees_with_the_evaluator(netns, tmp_path, mode):
    felix_program()
    first, count = size("RIPSTOP_SEED", 0), size("RIPSTOP_PROBES", 4000) // PROBES_A_CLUSTER
    clusters = {seed: drawn(seed, mode) for seed in range(first, first + count)}
    settings = {"DefaultEndpointToHostAction": "ACCEPT", "NFTablesMode": mode}
    wrong, outcomes = [], Counter()
    with LabNetwork(plan_lab(clusters[first])) as site, ExitStack() as stack:
        hosts = FelixHosts(site, tmp_path, stack, settings)
        for seed, documents in clusters.items():
            cluster = model(documents, failsafes=CALICO_FAILSAFES)
            flows = random_flows(cluster, seed, PROBES_A_CLUSTER)
            with hosts.enforcing(documents):
                observations = site.probe(flows)
            outcomes.update(seen.outcome.value for seen in observations)
            wrong += [
                f"seed {seed}: {line}" for line in disagreements(cluster, flows, observations)
            ]
    print(dict(outcomes), *wrong, sep="\n")
    if mode == "Enabled":
        # There, a packet with no conntrack entry skips the host's egress policy, and so the
        # invalid answer to an untracked request gets out. In its iptables mode it does not.
        wrong = [line for line in wrong if "it is tracked, but the request was not" not in line]
    assert not wrong, f"{len(wrong)} differences"
