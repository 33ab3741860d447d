from dataclasses import replace
from ipaddress import ip_address

import pytest

from ripstop.policy import Cluster, explain
from ripstop.policy.facts import Encrypted, HostFacts, Login
from ripstop.policy.lock_outs import lock_outs
from tests.support.documents import manifest
from tests.support.lab import documents_of


def host(number, **encrypted):
    own, other = ip_address(f"192.0.2.{number}"), ip_address(f"10.1.0.{number}")
    state = Encrypted(frozenset({other}), frozenset({7643}), **encrypted)
    return HostFacts((), addresses=(own,), interfaces={own: "eth0", other: "eth1"}, encrypted=state)


@pytest.mark.parametrize(
    ("source", "destination", "port", "reason"),
    [
        ("192.0.2.1", "192.0.2.2", 80, ""),
        ("10.1.0.1", "10.1.0.2", 80, ""),
        ("203.0.113.9", "10.1.0.2", 80, ""),
        ("192.0.2.1", "10.1.0.1", 80, ""),
        ("192.0.2.1", "10.1.0.2", 80, "the tunnel does not carry 10.1.0.2"),
        ("10.1.0.1", "192.0.2.2", 80, "the tunnel does not carry 10.1.0.1"),
        ("192.0.2.1", "192.0.2.3", 80, "c has no WireGuard key"),
        ("192.0.2.3", "192.0.2.1", 7643, ""),
    ],
)
def test_what_the_tunnel_cannot_carry_is_denied(source, destination, port, reason):
    cluster = Cluster((), facts={"a": host(1), "b": host(2), "c": host(3, has_key=False)})
    verdict = explain(cluster, source, destination, "tcp", port)
    assert verdict.allowed == (not reason)
    assert not reason or reason in verdict.checks[0].reason


def test_a_floating_address_and_a_workload_in_no_pool_are_outside_the_tunnel():
    spec = {"node": "b", "interfaceName": "cali1", "ipNetworks": ["10.1.0.2/32"]}
    spec["ipNATs"] = [{"internalIP": "10.1.0.2", "externalIP": "203.0.113.2"}]
    spec["profiles"] = ["projectcalico-default-allow"]
    [document] = documents_of([manifest("WorkloadEndpoint", "w", spec)])
    cluster = Cluster([document.object], facts={"a": host(1), "b": host(2)})
    assert "it is in no pool" in explain(cluster, "host:a", "w", "tcp", 80).checks[0].reason
    assert "no floating" in explain(cluster, "host:a", "203.0.113.2", "tcp", 80).checks[0].reason
    assert explain(cluster, "198.51.100.1", "203.0.113.2", "tcp", 80).allowed


@pytest.mark.parametrize("disabled", [False, True])
def test_a_pool_over_an_outside_network_shuts_its_users_out(disabled):
    admin, own = ip_address("172.20.0.7"), ip_address("192.0.2.1")
    facts = {"a": replace(host(1), logins=(Login("root", admin, 40000, own, 22),))}
    spec = {"cidr": "172.20.0.0/16", "disabled": disabled}
    [document] = documents_of([manifest("IPPool", "office", spec)])
    old, new = Cluster((), facts=facts), Cluster([document.object], facts=facts)
    assert explain(new, str(admin), "host:a", "tcp", 22).allowed == disabled
    assert [each.host for each in lock_outs(old, new)] == ([] if disabled else ["a"])
