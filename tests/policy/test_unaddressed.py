import pytest

from ripstop.policy import explain
from ripstop.policy.unaddressed import depends_on_address
from tests.support.manifests import cluster_of, doc, gnp, pod

SET = doc("GlobalNetworkSet", "s", "nets: [10.0.0.0/8]", "{inside: y}")
POOL = doc("IPPool", "p", "cidr: 172.16.0.0/16")
FROM_TEN = "{action: Allow, source: {nets: [10.0.0.0/8]}}"


@pytest.mark.parametrize(
    ("rules", "others", "allowed", "hangs_on"),
    [
        ("{action: Allow}", [], True, []),
        ("{action: Allow, source: {nets: [0.0.0.0/0]}}", [], True, []),
        ("{action: Allow, source: {notNets: [10.0.0.0/8]}}", [], True, ["a"]),
        (FROM_TEN, [], False, ["a"]),
        (FROM_TEN, [POOL], False, []),
        (FROM_TEN + ", {action: Allow}", [], True, []),
        ("{action: Allow, protocol: UDP, source: {nets: [10.0.0.0/8]}}", [], False, []),
        ("{action: Allow, source: {selector: has(inside)}}", [SET], False, ["a"]),
        ("{action: Allow, source: {nets: [10.0.0.1]}}", [pod("c", ips=["10.0.0.1"])], False, []),
        (FROM_TEN[:-1] + ", destination: {nets: [11.0.0.0/8]}}", [], False, ["a", "b"]),
    ],
)
def test_only_an_address_that_would_flip_the_answer_counts(rules, others, allowed, hangs_on):
    cluster = cluster_of(pod("a"), pod("b"), gnp(f"ingress: [{rules}]"), *others)
    answer = explain(cluster, "a", "b", "tcp", 80)
    assert answer.allowed == allowed
    assert [end.entity.key.name for end in depends_on_address(cluster, answer.flow)] == hangs_on
