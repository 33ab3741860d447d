"""The history keeps differences, and every rollback still gives the documents back exactly."""

import json
import random
from contextlib import asynccontextmanager
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ripstop.controller import history
from ripstop.controller.catalog import key_message, store_key
from ripstop.controller.differences import as_difference, is_difference, restored
from ripstop.controller.store import Batch
from ripstop.controller.store.etcd.store import EtcdStore
from ripstop.controller.store.sqlite import SqliteStore
from ripstop.manifests import Document
from ripstop.messages.admin_pb2 import ApplyRequest
from ripstop.messages.records_pb2 import ObjectRecord
from ripstop.protocols.admin import AdminClient
from ripstop.protocols.errors import Refused
from tests.support.controller import ControllerThread, eventually, serving
from tests.support.documents import manifest


def nets(numbers):
    return [f"10.{n >> 8}.{n & 255}.0/24" for n in numbers]


def network_set(numbers, file="sets.yaml"):
    body = manifest("GlobalNetworkSet", "partners", {"nets": nets(numbers)})
    return Document.from_dict(body, file)


def policy(numbers, file="policy.yaml"):
    rules = [{"action": "Allow", "source": {"nets": [net]}} for net in nets(numbers)]
    return Document.from_dict(manifest("GlobalNetworkPolicy", "p", {"ingress": rules}), file)


def stored_size(server, revision):
    return len(server.controller.replica.get(f"history/{revision}"))


def documents(admin):
    return {Document.from_json(each.document) for each in admin.get().objects}


words = st.lists(st.sampled_from(["a", "bb", ",", ",", "\\n", "\\", '"', "é", "x" * 70, '"body":']))


@settings(max_examples=200)
@given(st.lists(st.lists(words.map("".join), min_size=3, max_size=3), min_size=2, max_size=4))
def test_differences_give_any_text_back(versions):
    common = ",".join(map(str, range(300)))
    texts = [common.join(parts) for parts in versions]
    steps = [as_difference(earlier, later) for earlier, later in pairwise(texts)]
    if all(map(is_difference, steps)):
        assert restored(texts[-1], steps[::-1]) == texts[0]
    for step, earlier, later in zip(steps, texts, texts[1:], strict=False):
        assert (restored(later, [step]) if is_difference(step) else step) == earlier


def test_scattered_and_reordered_entries_make_a_short_difference():
    earlier = nets(range(5000))
    later = [net for number, net in enumerate(earlier[2500:] + earlier[:2500]) if number % 1000]
    step = as_difference(json.dumps(earlier), json.dumps(later))
    assert len(step) < 500
    assert json.loads(restored(json.dumps(later), [step])) == earlier
    with pytest.raises(ValueError, match="another version"):
        restored(json.dumps(later[1:]), [step])


@pytest.fixture(params=["sqlite", pytest.param("etcd", marks=pytest.mark.heavy)])
def any_server(request, tmp_path):
    urls = request.getfixturevalue("shared_etcd").urls if request.param == "etcd" else None
    on_etcd = urls and (lambda: EtcdStore(urls, f"/{request.node.name}", patience=60))
    with ControllerThread(tmp_path, on_etcd) as server:
        yield server


def test_one_entry_added_to_a_large_set_costs_a_few_bytes(any_server):
    before, after = (
        network_set(range(20_000)),
        network_set([*range(9000), 30_000, *range(9000, 20_000)]),
    )
    with AdminClient([any_server.address]) as admin:
        first, second = (admin.apply([each.to_json()]).revision for each in (before, after))
        assert stored_size(any_server, second) < 400
        any_server.stop()
        any_server.start()
        admin.rollback(first)
        assert admin.get().objects[0].document == before.to_json()


@pytest.mark.parametrize("seed", range(3))
def test_rollbacks_agree_with_whole_copies(server, admin, seed, monkeypatch):
    monkeypatch.setattr(history, "MAX_CHANGES", 12)
    rng, past, present = random.Random(seed), {}, {}
    numbers = {network_set: list(range(90)), policy: list(range(25))}
    for step in range(40):
        make = rng.choice(list(numbers))
        action = rng.choice(["edit"] * 4 + ["move", "delete", "rollback", "trial"])
        if action == "rollback" and past:
            revision = rng.choice(list(past)[-4:])
            response, present = admin.rollback(revision), dict(past[revision])
            kept = {Document.from_json(each.document) for each in admin.get().objects}
            assert kept == set(present.values())
        elif action == "delete" and make in present:
            response = admin.apply([], delete=[key_message(present.pop(make).key)])
        elif action == "move" and len(present) == 2:
            # It is saved with another object's change, and gets no place in that record.
            other = next(each for each in numbers if each is not make)
            numbers[other].append(1000 + step)
            present[other] = other(numbers[other])
            moved = Document.from_dict(present[make].body, f"{'x' * step}.yaml")
            response = admin.apply([moved.to_json(), present[other].to_json()])
        else:
            numbers[make].insert(rng.randrange(20), 1000 + step)
            present[make] = make(numbers[make])
            trial = {"confirm_within": 600} if action == "trial" else {}
            response = admin.apply([present[make].to_json()], **trial)
            if trial:
                admin.settle(keep=True)
        past[response.revision] = dict(present)


def test_a_trial_is_kept_whole_until_it_is_over(server, admin):
    first = admin.apply([network_set(range(500)).to_json()]).revision
    trial = admin.apply([network_set(range(501)).to_json()], confirm_within=600).revision
    assert stored_size(server, trial) > 5000
    admin.settle(keep=True)
    eventually(lambda: stored_size(server, trial) < 400)
    admin.rollback(first)
    assert documents(admin) == {network_set(range(500))}


async def test_a_deletion_without_a_record_loses_no_version(tmp_path):
    async with two_versions(tmp_path) as (controller, earlier):
        await controller.replica.write(lambda txn: controller.catalog.delete(txn, earlier.key))
        assert controller.history.documents_at(1) == {store_key(earlier.key): earlier.to_json()}


async def rewrite_as_0_1_0(controller, document):
    record = ObjectRecord(document=document.to_json()).SerializeToString()
    await controller.replica.store.commit(Batch(3, {store_key(document.key): record}))
    await controller.replica.catch_up()


async def test_a_move_by_an_earlier_release_loses_no_version(tmp_path):
    async with two_versions(tmp_path) as (controller, earlier):
        await rewrite_as_0_1_0(controller, network_set(range(501), "elsewhere.yaml"))
        assert controller.history.documents_at(1) == {store_key(earlier.key): earlier.to_json()}


async def test_a_version_that_an_earlier_release_spoilt_is_refused(tmp_path):
    async with two_versions(tmp_path) as (controller, _):
        await rewrite_as_0_1_0(controller, network_set(range(1, 501)))
        with pytest.raises(Refused, match=r"GlobalNetworkSet partners.*apply your files"):
            controller.history.documents_at(1)


@asynccontextmanager
async def two_versions(folder):
    store = SqliteStore(folder / "store.db")
    versions = network_set(range(500)), network_set(range(501))
    async with serving(store) as (controller, _):
        for each in versions:
            await controller.rollout.apply("test", ApplyRequest(documents=[each.to_json()]))
        yield controller, versions[0]
    await store.close()
