"""Workloads' names, from the manifests through the controller to resolvers on two hosts."""

import pytest

from benchmarks.names import measure
from ripstop.lab.cluster import Lab
from ripstop.lab.plan import plan_lab
from ripstop.rules.dns import RESOLVER
from tests.support.dnsmasq import addresses, ask
from tests.support.documents import manifest
from tests.support.lab import documents_of, size
from tests.support.peers import program

pytestmark = pytest.mark.heavy


def named(name, node, number, names, namespace="shop"):
    nets = [f"10.0.0.{number}/32", f"fd00::{number}/128"]
    spec = {"node": node, "interfaceName": f"cali{number}", "ipNetworks": nets}
    metadata = {"namespace": namespace, "annotations": {"ripstop/names": names}}
    return manifest("WorkloadEndpoint", name, spec, **metadata)


def test_names_and_aliases_resolve_across_hosts_in_both_families(netns, tmp_path):
    documents = documents_of(
        [
            named("web", "near", 1, "web"),
            named("db-1", "near", 2, "db-1, db"),
            named("db-2", "far", 3, "db-2, db"),
            named("ledger", "far", 4, "db", namespace="bank"),
        ]
    )
    with Lab(plan_lab(documents), tmp_path) as lab:

        def look_up(asker, name):
            namespace = lab.network.topology.workloads[asker]
            return [a for v in (4, 6) for a in addresses(ask(namespace, RESOLVER[v], name, v))]

        replicas = ["10.0.0.2", "10.0.0.3", "fd00::2", "fd00::3"]
        assert look_up("shop/web", "db") == look_up("bank/ledger", "db.shop") == replicas
        assert look_up("shop/web", "db-2") == ["10.0.0.3", "fd00::3"]
        assert look_up("bank/ledger", "db") == ["10.0.0.4", "fd00::4"]
        lab.apply([], delete=[key for key in lab.documents if key.name == "db-2"])
        assert look_up("shop/web", "db") == ["10.0.0.2", "fd00::2"]


@pytest.mark.parametrize(("backend", "as_pod"), [("nftables", False), ("iptables", True)])
def test_no_first_packet_is_lost_while_addresses_change(netns, backend, as_pod):
    program("dnsmasq")
    attempts = size("RIPSTOP_NAME_ATTEMPTS", 400)
    figures = measure(attempts, backend, as_pod=as_pod)
    assert figures["attempts"] == attempts
    assert (figures["first_packets_lost"], figures["wrongly_open"]) == (0, 0)
