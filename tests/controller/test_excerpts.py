"""An excerpt answers the checks' questions as the whole cluster would."""

import random
from ipaddress import ip_address

import pytest

from ripstop.controller.catalog import Parsed
from ripstop.controller.edits import Edit
from ripstop.controller.excerpts import Excerpts
from ripstop.controller.ipam.state import addresses_of
from ripstop.controller.store.sqlite import SqliteStore
from ripstop.manifests import Document
from ripstop.messages.admin_pb2 import WriteOptions
from ripstop.policy.cluster import Cluster
from ripstop.policy.flow import Flow
from ripstop.policy.inventory import HostEndpoint
from ripstop.policy.network import TCP
from ripstop.policy.verdict import verdict
from tests.support.controller import serving
from tests.support.documents import host_endpoint, manifest, workload
from tests.support.random_cluster import random_cluster, random_edit

OUTSIDE = ip_address("198.51.100.7")


@pytest.fixture
async def excerpt_of(tmp_path):
    """Stores some manifests, and gives the excerpt of an edit that puts others."""
    store = SqliteStore(tmp_path / "store.db")
    async with serving(store) as (controller, _):
        catalog = controller.catalog
        excerpts = Excerpts(catalog, controller.ipam)

        async def excerpt_of(stored, put, address):
            await controller.replica.write(
                lambda txn: [catalog.put(txn, each, "") for each in parsed(stored)]
            )
            edit = Edit(catalog, WriteOptions())
            for each in parsed(put):
                edit.put(each)
            return excerpts.around({address}, edit)

        yield excerpt_of
    await store.close()


def parsed(manifests):
    return [Parsed.from_document(Document.from_dict(each)) for each in manifests]


def answers(objects, source):
    cluster = Cluster(objects)
    hosts = [each for _, each in sorted(cluster.objects.items()) if isinstance(each, HostEndpoint)]
    ends = [
        cluster.directory.host_at(host.node, address)
        for host in hosts
        for address in host.addresses
        if address.version == source.version
    ]
    flows = [
        Flow(cluster.end(str(source)), end, TCP, port, 50_000, ip_version=source.version)
        for end in ends
        for port in (22, 80, 8080)
    ]
    return cluster.is_own(source), [verdict(cluster, flow).allowed for flow in flows]


@pytest.mark.parametrize("seed", range(4))
async def test_random_edits_are_judged_alike(excerpt_of, seed):
    stored = random_cluster(seed, host_endpoints=True)
    put = random_edit(stored, seed, host_endpoints=True)
    before = {each.object.key: each.object for each in parsed(stored)}
    after = before | {each.object.key: each.object for each in parsed(put)}
    addresses = [address for each in after.values() for address in addresses_of(each)]
    for source in (OUTSIDE, *random.Random(seed).sample(addresses, 3)):
        excerpt = await excerpt_of(stored, put, source)
        expected = [answers(each.values(), source) for each in (before, after)]
        assert [answers(excerpt.before(), source), answers(excerpt.after(), source)] == expected
        assert excerpt.is_changed or expected[0] == expected[1]


async def test_other_workloads_and_their_policies_are_left_out(excerpt_of):
    others = [workload("web", "a", "10.0.0.1"), manifest("NetworkPolicy", "p", {})]
    excerpt = await excerpt_of([host_endpoint("a")], others, OUTSIDE)
    assert not excerpt.is_changed
    assert [each.key.kind for each in excerpt.after()] == ["HostEndpoint"]


async def test_a_host_with_a_namespace_s_label_brings_its_policies(excerpt_of):
    host = host_endpoint("a")
    host["metadata"]["labels"]["projectcalico.org/namespace"] = "default"
    assert (await excerpt_of([host], [manifest("NetworkPolicy", "p", {})], OUTSIDE)).is_changed


async def test_an_external_address_brings_its_workload(excerpt_of):
    web = workload("web", "a", "10.0.0.1")
    web["spec"]["ipNATs"] = [{"internalIP": "10.0.0.1", "externalIP": str(OUTSIDE)}]
    assert Cluster((await excerpt_of([web], [], OUTSIDE)).before()).is_own(OUTSIDE)
