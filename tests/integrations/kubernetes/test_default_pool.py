"""The default pool lies in the cluster's range for pods. Against a real kube-apiserver."""

from ipaddress import ip_address, ip_network

import pytest

from ripstop import rpc
from ripstop.controller.ipam.default_pool import DEFAULT_POOL
from ripstop.messages.hosts_pb2 import ClaimRequest, WorkloadSpec
from ripstop.protocols.errors import NotYet, Refused
from ripstop.protocols.hosts import HostsProtocol
from tests.support.controller import eventually
from tests.support.documents import texts
from tests.support.kubernetes import manifest

pytestmark = pytest.mark.heavy

CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"


@pytest.fixture(autouse=True)
def quick_and_tidy(k8s, monkeypatch):
    monkeypatch.setattr("ripstop.integrations.kubernetes.follower.CIDR_SECONDS", 0.2)
    yield
    k8s.request("DELETE", f"{CONFIG_MAPS}/kube-proxy")
    k8s.call("DELETE", "/api/v1/nodes")


def configure(k8s, cidr):
    k8s.request("DELETE", f"{CONFIG_MAPS}/kube-proxy")
    config = f"kind: KubeProxyConfiguration\nclusterCIDR: {cidr}\n"
    body = {"metadata": {"name": "kube-proxy"}, "data": {"config.conf": config}}
    k8s.call("POST", CONFIG_MAPS, body)


def claim(site, name="web"):
    workload = WorkloadSpec(id=name, runtime="run", namespace="default", name=name)
    with rpc.get_proxy(HostsProtocol, site.address) as hosts:
        claimed = hosts.claim(ClaimRequest(node="a", interface=f"cali{name}", workload=workload))
    return ip_address(claimed.addresses[0])


def pool_of(site):
    eventually(lambda: not site.controller.default_pool.awaits_kubernetes)
    address = claim(site)
    cidr = site.document("IPPool", DEFAULT_POOL.name).object.cidr
    assert address in cidr
    return str(cidr)


def test_it_waits_for_a_readable_cluster_cidr_and_takes_that(k8s, follow):
    configure(k8s, "nonsense")
    k8s.create(manifest("Node", "a", spec={"podCIDRs": ["10.244.0.0/24"]}))
    site = follow(in_sync=False)
    site.until_reported("cannot read clusterCIDR")
    with pytest.raises(NotYet, match="range for pods"):
        claim(site)
    configure(k8s, "fd00:10::/56,10.244.0.0/16")
    eventually(lambda: site.controller.default_pool.cluster_cidr == ip_network("10.244.0.0/16"))
    assert pool_of(site) == "10.244.0.0/16"
    eventually(lambda: not site.status().problems)


def test_without_one_it_spans_the_nodes_ranges_but_never_a_node(k8s, follow):
    nodes = [manifest("Node", f"n{n}", spec={"podCIDRs": [f"10.42.{n}.0/24"]}) for n in range(3)]
    k8s.create(*nodes)
    inside = [{"type": "InternalIP", "address": "10.42.3.1"}]
    k8s.patch(nodes[0], {"status": {"addresses": inside}}, "/status")
    site = follow()
    eventually(lambda: site.controller.default_pool.cluster_cidr)
    with pytest.raises(Refused, match="holds an address of Node n0"):
        claim(site)
    k8s.patch(nodes[0], {"status": {"addresses": None}}, "/status")
    eventually(lambda: not site.document("Node", "n0").object.addresses)
    assert pool_of(site) == "10.42.0.0/22"
    k8s.create(manifest("Node", "n4", spec={"podCIDRs": ["10.42.4.0/24"]}))
    eventually(lambda: site.controller.default_pool.cluster_cidr == ip_network("10.42.0.0/21"))
    assert claim(site, "db") in ip_network("10.42.0.0/26")
    assert str(site.document("IPPool", DEFAULT_POOL.name).object.cidr) == "10.42.0.0/21"


def test_status_names_any_pool_that_reaches_outside(k8s, follow):
    configure(k8s, "10.244.0.0/16")
    cidrs = {"inside": "10.244.0.0/20", "outside": "10.9.0.0/16", "six": "fd00:9::/112"}
    pool = {"apiVersion": "projectcalico.org/v3", "kind": "IPPool"}
    pools = (pool | {"metadata": {"name": n}, "spec": {"cidr": c}} for n, c in cidrs.items())
    site = follow()
    site.admin.apply(texts(*pools))
    site.until_reported("(10.9.0.0/16) reaches outside")
    assert len(site.status().problems) == 1


def test_an_existing_pool_stays_and_status_says_that_it_lies_outside(k8s, follow):
    site = follow()
    assert pool_of(site) == "10.146.0.0/16"
    site.stop()
    configure(k8s, "10.244.0.0/16")
    site = follow()
    site.until_reported("apply an IPPool for 10.244.0.0/16")
    assert claim(site, "db") in ip_network("10.146.0.0/16")
