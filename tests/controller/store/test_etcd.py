"""What only the store in etcd can meet: other writers, lost members, and etcd's own limits."""

import asyncio
import random
import signal
import subprocess
from contextlib import AsyncExitStack

import pytest

from ripstop.controller.replica import Replica
from ripstop.controller.store import Batch, Compacted, Conflict, Snapshot, Unavailable
from ripstop.controller.store.etcd import compactor
from ripstop.controller.store.etcd.gateway import Gateway
from ripstop.controller.store.etcd.store import EtcdStore
from tests.support.etcd import Etcd
from tests.support.peers import program
from tests.support.secure import run_command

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

    monkeypatch.setattr(Gateway, "watch", silence)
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
    post = Gateway._post

    async def twice(*arguments):
        await post(*arguments)
        return await post(*arguments)

    monkeypatch.setattr(Gateway, "_post", twice)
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


def certificate(folder, name):
    """Self-signed, so it is its own CA."""
    paths = folder / f"{name}.pem", folder / f"{name}.key"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /O=test"
    command = [program("openssl"), *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-out", paths[0], "-keyout", paths[1]], check=True)
    return paths


def test_etcds_own_mutual_tls(netns, tmp_path):
    (pem, key), (stranger, _) = certificate(tmp_path, "etcd"), certificate(tmp_path, "other")
    options = [
        "--listen-client-urls=http://127.0.0.1:2379,https://127.0.0.1:2479",
        *(f"--cert-file={pem}", f"--key-file={key}", f"--trusted-ca-file={pem}"),
        "--client-cert-auth",
    ]
    with Etcd(tmp_path, options=options):
        backup = f"backup {tmp_path}/file --offline --etcd https://127.0.0.1:2479"
        mine = f"--etcd-certificate {pem} --etcd-key {key}"
        assert "no cluster" in run_command(f"{backup} --etcd-ca {pem} {mine}", status=2)
        assert "check --etcd-ca" in run_command(f"{backup} --etcd-ca {stranger} {mine}", status=2)
        assert "check --etcd-certificate" in run_command(f"{backup} --etcd-ca {pem}", status=2)
