"""SSH's failsafe, by the evaluator. `tests/system/test_ssh.py` sends the same cases as packets."""

import pytest

from ripstop.policy import explain
from tests.support.manifests import cluster_of
from tests.support.ssh_cases import CASES, HOST, SOURCES


@pytest.mark.parametrize("case", CASES)
def test_who_reaches_ssh(case):
    policies, expected = CASES[case]
    cluster = cluster_of(HOST, *policies)
    let_in = [name for name, ip in SOURCES.items() if explain(cluster, ip, "host:h", "tcp", 22)]
    assert " ".join(let_in) == expected


def test_the_answer_names_the_failsafe_or_the_rule_that_beat_it():
    cluster = cluster_of(HOST, *CASES["a blocked network"][0])
    reasons = {
        name: explain(cluster, address, "host:h", "tcp", 22).checks[0].reason
        for name, address in SOURCES.items()
    }
    assert "SSH's failsafe" in reasons["office"]
    assert reasons["blocked"] == "denied by rule 1 of GlobalNetworkPolicy p0"
