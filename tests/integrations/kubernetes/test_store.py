"""The store in Secrets, and the Lease that keeps it to one controller."""

import asyncio
import random
from datetime import timedelta

import pytest

from ripstop.controller.store import Batch, Compacted, Conflict, Snapshot, StoreError, Unavailable
from ripstop.controller.store import secrets as layout
from ripstop.daemons.store import StoreOptions, open_api, open_store
from ripstop.integrations.kubernetes import lease, lost_pods
from ripstop.integrations.kubernetes.namespace import LEASES, Objects, StoreSecrets
from tests.controller import test_store_contract as contract
from tests.support.kubernetes import pod
from tests.support.peers import ROOT

pytestmark = pytest.mark.heavy

SECRETS = "/api/v1/namespaces/default/secrets"
PODS = "/api/v1/namespaces/default/pods"
# Its notes are not kept, as the reopening test asks.
CONTRACT = [name for name in vars(contract) if name.startswith("test_") and "reopen" not in name]
globals().update({name: getattr(contract, name) for name in CONTRACT})


@pytest.fixture
def options(k8s, tmp_path):
    yield StoreOptions(tmp_path, kubeconfig=k8s.admin_kubeconfig, kubernetes_namespace="default")
    k8s.call("DELETE", SECRETS)


@pytest.fixture
async def store(options):
    store = open_store(options)
    yield store
    await store.close()


@pytest.fixture
async def other(options):
    store = open_store(options)
    yield store
    await store.close()


@pytest.fixture
async def secrets(options):
    async with open_api(options) as api:
        yield StoreSecrets(api, "default")


async def test_checkpoints_lose_nothing_and_leave_no_parts(store, other, secrets, monkeypatch):
    monkeypatch.setattr(layout, "_MAX_JOURNAL_BYTES", 2000)
    monkeypatch.setattr(layout, "_MAX_INLINE_BYTES", 500)
    await secrets.write("store-1-0badc0de-0", b"of a writer that died")
    chance, values = random.Random(1), {}
    for revision in range(1, 41):
        changes = {
            f"key-{chance.randrange(9)}": chance.choice(
                [None, chance.randbytes(chance.randrange(600))]
            )
            for _ in range(2)
        }
        values |= changes
        await store.commit(Batch(revision, changes))
        assert await other.watch(revision - 1, 0) == [Batch(revision, changes)]
    kept = {key: value for key, value in values.items() if value is not None}
    assert await other.snapshot() == Snapshot(40, kept)
    with pytest.raises(Compacted):
        await other.watch(1, 0)
    assert min(int(name.split("-")[1]) for name in await secrets.names() if "-" in name) > 25


async def test_a_second_writer_conflicts_and_notices_a_restore(store, other):
    await store.commit(Batch(1, {"a": b"1"}))
    with pytest.raises(Conflict):
        await other.commit(Batch(1, {"a": b"2"}))
    await other.replace(Snapshot(1, {"a": b"3"}), 1)
    for _ in range(2):
        with pytest.raises(Conflict):
            await store.commit(Batch(2, {"b": b""}))
    with pytest.raises(Compacted):
        await store.watch(1, 0)


@pytest.mark.parametrize("damaged", ["store", "part"])
@pytest.mark.parametrize("content", [b"", b"\xff\xff", b"\x08\x01", None])
async def test_damage_is_named_and_never_taken_for_an_empty_store(store, secrets, damaged, content):
    await store.replace(Snapshot(3, {"a": b"1"}), 0)
    name = (min if damaged == "store" else max)(await secrets.names())
    if content is None:
        await secrets.delete(name)
    else:
        await secrets.write(name, content, (await secrets.read(name))[1])
    with pytest.raises(StoreError, match="the Secret store"):
        await store.snapshot()


async def test_format_1_opens_and_a_newer_one_is_refused(store, secrets):
    for file in (ROOT / "tests/formats/1/secrets").iterdir():
        await secrets.write(file.name, file.read_bytes())
    assert await store.snapshot() == Snapshot(4, {"a": b"1", "c": b"3"})
    await secrets.write("store", b"\x08\x02", (await secrets.read("store"))[1])
    with pytest.raises(StoreError, match="has format 2"):
        await store.snapshot()


async def test_a_refusal_is_not_an_empty_store(k8s, tmp_path):
    store = open_store(
        StoreOptions(tmp_path, kubeconfig=k8s.kubeconfig, kubernetes_namespace="default")
    )
    with pytest.raises(Unavailable, match=r"forbids using secrets .* grant the rights"):
        await store.snapshot()
    await store.close()


async def test_one_controller_holds_the_lease_until_it_stops_or_falls_silent(options, monkeypatch):
    async with open_api(options) as api:
        first, second = (lease.Lease(Objects(api, LEASES, "default")) for _ in range(2))
        await first.acquire()
        waiting = asyncio.create_task(second.acquire())
        while "standing by" not in second.problem:
            assert not waiting.done()
            await asyncio.sleep(0.01)
        await first.release()
        await waiting
        with monkeypatch.context() as patch:
            patch.setattr(lease, "LEASE_SECONDS", 1)
            await first.acquire()
        monkeypatch.setattr(lease, "_RENEW_SECONDS", 0)
        with pytest.raises(lease.LeaseLost):
            await second.keep()


async def test_a_controllers_pod_that_no_kubelet_ends_is_deleted(k8s, options, monkeypatch):
    def left():
        return {each["metadata"]["name"] for each in k8s.call("GET", PODS)["items"]}

    ours = {"app.kubernetes.io/name": "ripstop-controller"}
    for name, labels, grace in (("lost", ours, 1), ("ending", ours, 600), ("other", {}, 1)):
        k8s.create(pod(name, node="gone", **labels))
        k8s.call("DELETE", f"{PODS}/{name}?gracePeriodSeconds={grace}")
    k8s.create(pod("running", node="here", **ours))
    monkeypatch.setattr(lost_pods, "_OVERDUE", timedelta(0))
    monkeypatch.setattr(lost_pods, "_LOOK_SECONDS", 0.1)
    async with open_api(options) as api, asyncio.timeout(60):
        deleting = asyncio.create_task(lost_pods.keep_deleting_lost_pods(api, "default"))
        while "lost" in left():
            await asyncio.sleep(0.2)
        deleting.cancel()
    assert left() == {"ending", "other", "running"}
    k8s.call("DELETE", f"{PODS}?gracePeriodSeconds=0")
