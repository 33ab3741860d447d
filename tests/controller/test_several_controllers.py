"""Two controllers on one store, of which one may lose it."""

import asyncio

import pytest

from ripstop import rpc
from ripstop.controller import nodes
from ripstop.controller.replica import Replica
from ripstop.controller.store import StoreError, Unavailable
from ripstop.controller.store.sqlite import SqliteStore
from ripstop.hadoop import NodeId, RegisterNodeManagerRequest, RMProxy
from ripstop.messages.feed_pb2 import NodeReport, PollRequest
from ripstop.messages.hosts_pb2 import AnnounceRequest, ClaimRequest, ReleaseRequest, WorkloadSpec
from ripstop.protocols.errors import NotYet, Refused
from ripstop.protocols.feed import FeedProtocol
from ripstop.protocols.hosts import HostsProtocol
from tests.support.controller import serving


class Cable:
    def __init__(self, store):
        self._store = store
        self.is_cut = False

    def __getattr__(self, name):
        async def call(*arguments):
            if self.is_cut:
                raise Unavailable("the cable is cut")
            return await getattr(self._store, name)(*arguments)

        return call


@pytest.fixture
async def pair(tmp_path):
    store = SqliteStore(tmp_path / "store.db")
    async with serving(Cable(store)) as first, serving(Cable(store)) as second:
        yield first, second
    await store.close()


async def register(address, name):
    tracker = RMProxy([address], retry=rpc.NO_RETRY)
    try:
        await tracker.register_node_manager(RegisterNodeManagerRequest(NodeId(name)))
    finally:
        tracker.close()


async def until_noted(controller, key):
    while key not in await controller.replica.store.read_notes():
        await asyncio.sleep(0.02)


async def test_a_controller_without_its_store_sends_polls_and_heartbeats_away(pair):
    (controller, address), _ = pair
    with rpc.get_proxy(FeedProtocol, address, retry=rpc.NO_RETRY, timeout=50) as feed:
        cursor = (await feed.poll.aio(PollRequest(node="a"))).cursor
        poll = asyncio.create_task(
            feed.poll.aio(PollRequest(node="a", after=cursor, wait_ms=60_000))
        )
        await asyncio.sleep(0.1)
        controller.replica.store.is_cut = True
        with pytest.raises(rpc.StandbyError, match="the cable is cut"):
            await poll
    with pytest.raises(rpc.StandbyError):
        await register(address, "a")


async def test_a_call_that_finds_the_store_ruined_is_sent_away_with_the_cause(pair, caplog):
    (controller, address), _ = pair

    async def ruined(batch):
        raise StoreError("the store was deleted")

    controller.replica.store.commit = ruined
    with (
        rpc.get_proxy(HostsProtocol, address, retry=rpc.NO_RETRY, timeout=50) as hosts,
        pytest.raises(rpc.StandbyError, match="the store was deleted"),
    ):
        await hosts.announce.aio(AnnounceRequest(node="a", ipv4_address="192.0.2.1"))
    ours = [each for each in caplog.records if each.name.startswith("ripstop")]
    [logged] = [each for each in ours if each.levelname == "ERROR"]
    assert (logged.message, logged.exc_info) == ("the store was deleted", None)


async def test_a_quarantine_waits_for_the_hosts_of_other_controllers(pair, monkeypatch):
    monkeypatch.setattr(nodes, "_FRESH_SECONDS", 0)
    monkeypatch.setattr(nodes, "LIVE_SECONDS", 300)
    (first, here), (second, there) = pair
    await register(there, "far")
    await until_noted(second, "seen/far")

    def request(name):
        workload = WorkloadSpec(
            id=name, runtime="test", namespace="default", name=name, addresses=["10.146.0.9"]
        )
        return ClaimRequest(
            node="near", interface=f"cali{name}", mac="02:00:00:00:00:01", workload=workload
        )

    with rpc.get_proxy(HostsProtocol, here) as hosts:
        claim = await hosts.claim.aio(request("old"))
        await hosts.release.aio(ReleaseRequest(node="near", claims=[claim]))
        with pytest.raises(NotYet):
            await hosts.claim.aio(request("new"))
        second.nodes.record_report(NodeReport(node="far", applied=first.replica.cursor))
        await until_noted(second, "report/far")
        assert (await hosts.claim.aio(request("new"))).addresses == claim.addresses


async def test_a_returning_controller_does_not_write_old_reports_over_new_ones(pair):
    (first, _), (second, _) = pair
    first.replica.store.is_cut = True
    first.nodes.record_report(NodeReport(node="a"))
    first.nodes.record_report(NodeReport(node="witness"))
    await asyncio.sleep(0.3)
    second.nodes.record_report(NodeReport(node="a", applied={"revision": 7}))
    await until_noted(second, "report/a")
    newer = (await second.replica.store.read_notes())["report/a"]
    first.replica.store.is_cut = False
    await until_noted(second, "report/witness")
    assert (await second.replica.store.read_notes())["report/a"] == newer


async def test_a_plan_never_answers_from_an_old_state(tmp_path):
    """Neither replica follows the store, so each is behind after the other's write."""
    store = SqliteStore(tmp_path / "store.db")
    writer, behind = Replica(store), Replica(store)

    def count(replica):
        return int(replica.get("count") or 0)

    async def add_one(replica):
        await replica.write(lambda txn: txn.changes.update(count=b"%d" % (count(replica) + 1)))

    def refuse_odd(_):
        if count(behind) % 2:
            raise Refused(f"{count(behind)} is odd")

    await add_one(writer)
    assert await behind.write(lambda _: count(behind)) == 1
    await add_one(writer)
    await behind.write(refuse_odd)
    await add_one(writer)
    with pytest.raises(Refused, match="3 is odd"):
        await behind.write(refuse_odd)
    await add_one(writer)
    await add_one(behind)
    assert (await store.snapshot()).values["count"] == b"5"
    await store.close()
