"""What only the store in etcd can meet: other writers, lost members, and etcd's own limits."""

import asyncio
import random
import signal
from contextlib import AsyncExitStack

import pytest

from ripstop.controller.replica import Replica
from ripstop.controller.store import Batch, Compacted, Conflict, Snapshot, StoreError, Unavailable
from ripstop.controller.store.etcd import compactor
from ripstop.controller.store.etcd.member import Member
from ripstop.controller.store.etcd.store import EtcdStore
from tests.support.etcd import Etcd

pytestmark = pytest.mark.heavy

noise = random.Random(1).randbytes


@pytest.fixture
async def connect(request):
    async with AsyncExitStack() as stack:

        def connect(etcd, **options):
            store = EtcdStore(etcd.urls, f"/{request.node.name}", **{"patience": 60} | options)
            stack.push_async_callback(store.close)
            return store

        yield connect


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


async def test_a_watch_hears_of_another_controllers_batch(shared_etcd, connect):
    writer, watcher = connect(shared_etcd), connect(shared_etcd)
    for revision in (1, 2, 3):
        watch = asyncio.create_task(watcher.watch(revision - 1, 200))
        await asyncio.sleep(0.05)
        await writer.commit(Batch(revision, {"a": b"1"}))
        assert await asyncio.wait_for(watch, 60) == [Batch(revision, {"a": b"1"})]


async def test_without_etcds_watch_no_batch_is_missed(shared_etcd, connect, monkeypatch):
    async def silence(*_):
        yield
        await asyncio.Event().wait()

    monkeypatch.setattr(Member, "watch", silence)
    writer, watcher = connect(shared_etcd), connect(shared_etcd)
    assert await watcher.watch(0, 0.1) == []
    await writer.commit(Batch(1, {"a": b"1"}))
    assert await watcher.watch(0, 0.1) == [Batch(1, {"a": b"1"})]


async def test_compaction_takes_no_batch_away(shared_etcd, connect):
    store = connect(shared_etcd, history=0.05)
    batches = [Batch(revision, {"a": noise(40_000)}) for revision in range(1, 5)]
    for batch in batches:
        await store.commit(batch)
    await store.watch(4, 0.01)

    def is_compacted():
        try:
            return not shared_etcd.members[0].call("kv/range", key="AA==", revision=2)
        except ConnectionError as error:
            return "compacted" in str(error)

    await until(is_compacted)
    assert await connect(shared_etcd).watch(0, 0) == batches


async def test_a_request_that_arrives_twice_lands_once(shared_etcd, connect, monkeypatch):
    post = Member.call

    async def twice(*arguments):
        await post(*arguments)
        return await post(*arguments)

    monkeypatch.setattr(Member, "call", twice)
    store = connect(shared_etcd)
    await store.replace(Snapshot(5, {"a": noise(40_000)}), 0)
    await store.commit(Batch(6, {"b": noise(600_000)}))
    snapshot = await store.snapshot()
    assert (snapshot.revision, sorted(snapshot.values)) == (6, ["a", "b"])


async def test_a_writer_that_dies_midway_leaves_nothing_visible(shared_etcd, connect, monkeypatch):
    async def die(*_):
        raise Unavailable

    store = connect(shared_etcd)
    monkeypatch.setattr(store, "_commit_entry", die)
    with pytest.raises(Unavailable):
        await store.commit(Batch(1, {"a": noise(600_000)}))
    assert await connect(shared_etcd).snapshot() == Snapshot(0, {})


async def test_etcd_holds_a_bounded_log(shared_etcd, connect, monkeypatch, request):
    monkeypatch.setattr(compactor, "MAX_LOG_BATCHES", 5)
    chance, model = random.Random(2), {}
    stores = [connect(shared_etcd), connect(shared_etcd)]
    for revision in range(1, 61):
        value = chance.choice([None, b"", noise(30_000)])
        changes = {f"key-{chance.randrange(6)}": value}
        await chance.choice(stores).commit(Batch(revision, changes))
        model = {key: value for key, value in (model | changes).items() if value is not None}
        assert await chance.choice(stores).snapshot() == Snapshot(revision, model)
    assert len(shared_etcd.dump(f"/{request.node.name}/")) < 40
    with pytest.raises(Compacted):
        await stores[0].watch(1, 0)


async def test_another_history_with_the_same_numbers_is_noticed(shared_etcd, connect):
    sleeper, other = connect(shared_etcd), connect(shared_etcd)
    for revision in (1, 2):
        await sleeper.commit(Batch(revision, {"a": b"old"}))
    await other.replace(Snapshot(1, {}), 2)
    for revision in (2, 3):
        await other.commit(Batch(revision, {"b": b"new"}))
        with pytest.raises(Compacted):
            await sleeper.watch(2, 0)
        with pytest.raises(Conflict):
            await sleeper.commit(Batch(3, {"a": b"older"}))


async def test_a_slow_writer_gets_its_turn(shared_etcd, connect):
    slow, quick = Replica(connect(shared_etcd)), Replica(connect(shared_etcd))
    commit = slow.store.commit

    async def commit_late(batch):
        await asyncio.sleep(0.5)
        await commit(batch)

    async def chatter():
        while True:
            await quick.write(lambda txn: txn.changes.update(quick=noise(4)))

    slow.store.commit = commit_late
    chattering = asyncio.create_task(chatter())
    await slow.write(lambda txn: txn.changes.update(slow=b"1"))
    await until(lambda: quick.revision > slow.revision)
    chattering.cancel()
    assert quick.get("slow") == b"1"


async def test_any_one_member_may_be_dead_or_silent(netns, tmp_path, connect):
    with Etcd(tmp_path, size=3) as etcd:
        store, (first, second, third) = connect(etcd), etcd.members
        await store.commit(Batch(1, {"a": b"1"}))
        first.process.send_signal(signal.SIGSTOP)
        await store.commit(Batch(2, {"b": b"2"}))
        first.process.send_signal(signal.SIGCONT)
        second.kill()
        await store.commit(Batch(3, {"c": b"3"}))
        assert len(await connect(etcd).watch(0, 0)) == 3

        third.kill()
        with pytest.raises(Unavailable, match="cannot connect"):
            await connect(etcd, patience=0.6).watch(3, 0)
        second.start()
        assert await store.watch(3, 0) == []


async def test_a_full_etcd_refuses_writes_and_is_still_read(netns, tmp_path, connect):
    with Etcd(tmp_path) as etcd:
        await connect(etcd).commit(Batch(1, {"a": b"1"}))
    with Etcd(tmp_path, options=["--quota-backend-bytes=1"]) as etcd:
        with pytest.raises(Unavailable, match="space exceeded"):
            await connect(etcd, patience=3).commit(Batch(2, {"b": b"2"}))
        assert await connect(etcd).snapshot() == Snapshot(1, {"a": b"1"})


async def test_damage_to_any_byte_or_key_is_refused_or_harmless(shared_etcd, connect, request):
    store, chance = connect(shared_etcd), random.Random(3)
    await store.replace(Snapshot(5, {"a": b"1"}), 0)
    await store.commit(Batch(6, {"b": noise(20_000)}))
    await store.commit(Batch(7, {"a": None}))
    sound, refusals = await store.snapshot(), 0
    for key, value in shared_etcd.dump(f"/{request.node.name}/").items():
        for place in [None, *chance.sample(range(len(value)), min(len(value), 40))]:
            if place is None:
                shared_etcd.delete(key)
            else:
                damaged = bytearray(value)
                damaged[place] ^= 1 << chance.randrange(8)
                shared_etcd.put(key, damaged)
            try:
                assert await store.snapshot() == sound, (key, place)
            except StoreError:
                refusals += 1
        shared_etcd.put(key, value)
    assert refusals > 100
