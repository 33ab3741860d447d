"""The controller's side of following Kubernetes, fed as the follower feeds it."""

import contextlib
import random

import pytest

from ripstop.controller.controller import Controller
from ripstop.controller.pod_annotations import with_pod_annotations
from ripstop.controller.store.sqlite import SqliteStore
from ripstop.manifests import Document
from ripstop.manifests.pod_annotations import ADDRESSES, POOLS, UID, UNMANAGED_ADDRESSES
from ripstop.messages import admin_pb2 as pb
from ripstop.messages.hosts_pb2 import WorkloadSpec
from ripstop.messages.records_pb2 import NodeRecord
from ripstop.policy.base import Key
from ripstop.protocols.errors import NotYet, Refused
from tests.support.documents import allow, host_endpoint, host_policy, manifest, texts

GLOBAL = "GlobalNetworkPolicy"
SOURCES = {"pods": "Pod", "namespaces": "Namespace", "policies": GLOBAL, "older": GLOBAL}


def pod(name, uid="1", annotations=(), **labels):
    metadata = {"name": name, "labels": labels, "annotations": {UID: uid, **dict(annotations)}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": "a"}}


class Site:
    def __init__(self, store):
        self.controller = Controller(store)
        self.mirror, self.objects = self.controller.mirror, self.controller.catalog.objects
        for source, kind in SOURCES.items():
            self.mirror.expect(source, kind)
        self._position = 0

    def take(self, source, *bodies, gone=(), position=None):
        self._position = position or self._position + 1
        documents = {d.key: d for d in map(Document.from_dict, bodies)}
        documents |= {Document.from_dict(body).key: None for body in gone}
        self.mirror.take(source, self._position, {k: (d, "") for k, d in documents.items()})

    async def settled(self):
        """The names of the stored objects, once the mirror has nothing more to write."""
        await self.controller.replica.catch_up()
        await self.mirror.write()
        return {key.name for key in self.objects}

    async def apply(self, *bodies, trial=0, **request):
        options = pb.WriteOptions(confirm_within_ms=trial)
        request = pb.ApplyRequest(options=options, documents=texts(*bodies), **request)
        return await self.controller.rollout.apply("test", request)


@pytest.fixture
async def start(tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        store = SqliteStore(tmp_path / "store.db")
        stack.push_async_callback(store.close)

        async def start(position=None):
            site = Site(store)
            await site.controller.load()
            for source in SOURCES:
                site.take(source, position=position)
            return site

        yield start


@pytest.fixture
async def site(start):
    return await start()


async def test_peoples_changes_leave_mirrored_objects_alone(site):
    rule = allow("rule", "web", "db")
    first = await site.apply(rule, manifest("Tier", "spare", {}))
    site.take("policies", allow("rule", "other", "db"), allow("lost", "a", "b", tier="absent"))
    await site.settled()
    clash, lost = site.mirror.status().problems[::-1]
    assert "an applied object has its name" in clash and "names the tier absent" in lost
    applied = site.objects[Key(GLOBAL, "", "rule")]
    assert applied == Document.from_dict(rule).object

    await site.apply(prune=True)
    assert {key.name for key in site.objects} == {"rule", "lost"}
    await site.controller.rollout.rollback("test", pb.RollbackRequest(revision=first.revision))
    assert site.objects[applied.key] != applied
    await site.apply(prune=True)
    assert {key.name for key in site.objects} == {"rule", "lost"}
    with pytest.raises(Refused, match="comes from Kubernetes"):
        await site.apply(rule)


async def test_a_policy_moves_between_two_groups_without_a_gap(site):
    rule = allow("rule", "web", "db")
    site.take("policies", rule)
    site.take("older", rule)
    await site.settled()
    assert "of older is not enforced" in site.mirror.status().problems[0]
    site.take("policies", gone=[rule])
    assert await site.settled() == {"rule"}
    assert not site.mirror.status().problems


async def test_during_a_trial_policies_wait_and_so_do_only_the_new_pods_that_they_select(site):
    site.take("pods", pod("running", app="db"), pod("again", app="web"))
    await site.settled()
    await site.apply(manifest("Tier", "tried", {}), trial=600_000)
    site.take("policies", allow("rule", "web", "db"))
    site.take("pods", pod("web", app="web"), pod("db", app="db"), pod("again", "2", app="db"))
    site.take("pods", pod("running", app="db", more="yes"))
    assert await site.settled() == {"tried", "running", "web"}
    assert "more" in site.objects[Key("Pod", "default", "running")].labels
    assert site.mirror.status().waiting == 3
    await site.controller.rollout.settle("test", pb.SettleRequest(keep=False))
    assert await site.settled() == {"running", "web", "rule", "db", "again"}
    assert site.mirror.status().waiting == 0


async def test_what_would_unprotect_a_host_is_held_back_until_it_is_meant(site):
    controller = site.controller
    await controller.replica.write(lambda txn: controller.nodes.put(txn, "a", NodeRecord()))
    await site.apply(host_endpoint("a"))
    site.take("policies", host_policy("guard"))
    await site.settled()
    site.take("policies", allow("other", "web", "db"), gone=[host_policy("guard")])
    assert await site.settled() == {"a", "guard", "other"}
    status = site.mirror.status()
    assert not status.in_sync and "held back: a's ingress" in status.problems[0]

    meant = allow("other", "web", "db")
    meant["metadata"]["annotations"] = {"ripstop/unprotect": "a"}
    site.take("policies", meant)
    assert await site.settled() == {"a", "other"}
    assert site.mirror.status().in_sync


async def test_an_attachment_ends_with_its_pod(site):
    site.take("pods", pod("web"))
    await site.settled()
    attachment = manifest("Attachment", "web", {"node": "a", "interfaceName": "cali1"})
    await site.apply({**attachment, "apiVersion": "ripstop/v1"})
    for successor, kinds in ((pod("web", app="b"), 2), (pod("web", uid="2"), 1)):
        site.take("pods", successor)
        await site.settled()
        assert len(site.objects) == kinds


@pytest.mark.parametrize("seed", range(3))
async def test_controllers_that_lag_in_turn_never_go_back(start, seed):
    choose = random.Random(seed)
    events = [(choose.choice("abc"), choose.random() < 0.3, at) for at in range(10, 50)]
    sites = {await start(): list(events) for _ in range(3)}
    newest, expected = {}, {name: not gone for name, gone, _ in events}
    while any(sites.values()):
        site = choose.choice([site for site, left in sites.items() if left])
        for _ in range(min(choose.randint(1, 5), len(sites[site]))):
            name, gone, at = sites[site].pop(0)
            body = [pod(name, at=str(at))]
            site.take("pods", *([] if gone else body), gone=body * gone, position=at)
        await site.settled()
        for key, item in site.objects.items():
            assert int(item.labels["at"]) >= newest.get(key, 0)
            newest[key] = int(item.labels["at"])
    for site in sites:
        assert await site.settled() == {name for name, exists in expected.items() if exists}


async def test_two_controllers_at_one_position_do_not_correct_each_other(start):
    sites = [await start(), await start()]
    for spelling, site in enumerate(sites):
        site.take("pods", pod("web", spelling=str(spelling)), position=10)
    for site in sites * 2:
        await site.settled()
    assert sites[0].controller.replica.revision == 1


async def test_a_cluster_that_was_restored_is_followed_back(start):
    before = await start(position=100)
    before.take("pods", pod("newer"))
    await before.settled()
    after = await start(position=50)
    assert await after.settled() == {"newer"}
    after.mirror.distrust("pods", after.mirror.position("pods"))
    assert await after.settled() == set()


async def test_a_request_must_name_the_stored_pod_and_gets_its_annotations(site):
    metadata = {"name": "default", "annotations": dict.fromkeys(POOLS, '["shared"]')}
    site.take("namespaces", {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    site.take(
        "pods",
        pod("web", annotations={POOLS[0]: '["own"]', ADDRESSES: '["10.0.0.9"]'}),
        pod("bare", annotations={ADDRESSES: "10.0.0.9"}),
        pod("unmanaged", annotations={UNMANAGED_ADDRESSES: '["10.0.0.9"]'}),
    )
    await site.settled()

    def request(name, uid="1"):
        spec = WorkloadSpec(namespace="default", name=name, annotations={UID: uid})
        return with_pod_annotations(site.controller.catalog, spec)

    assert (request("web").pools, request("web").addresses) == (["own", "shared"], ["10.0.0.9"])
    with pytest.raises(NotYet, match="has the uid 1, not 2"):
        request("web", "2")
    with pytest.raises(Refused, match="is no JSON list"):
        request("bare")
    with pytest.raises(Refused, match="manages every address"):
        request("unmanaged")
