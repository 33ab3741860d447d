import asyncio
import shutil

import pytest

from ripstop import rpc
from ripstop.calc import policies
from ripstop.controller import feed_service, share_keeper
from ripstop.controller.controller import Controller
from ripstop.controller.store import StoreError, Unavailable
from ripstop.controller.store.sqlite import SqliteStore
from ripstop.messages.admin_pb2 import ApplyRequest
from ripstop.messages.feed_pb2 import NodeReport, PollRequest
from ripstop.messages.records_pb2 import NodeRecord
from ripstop.protocols.feed import FeedProtocol
from tests.support.controller import eventually
from tests.support.documents import allow, texts, workload
from tests.support.shares import Picture

WEB = workload("web", "a", "10.0.0.1", app="web")
DB = workload("db", "b", "10.0.0.2", app="db")
WEB_TO_DB = allow("web-to-db", "web", "db")


@pytest.fixture
def feed(server):
    with rpc.get_proxy(FeedProtocol, server.address) as proxy:
        yield proxy


def test_a_waiting_poll_is_answered_by_a_change_of_its_own_share(admin, feed):
    admin.apply(texts(WEB, DB))
    start = feed.poll(PollRequest(node="b"))
    assert start.snapshot
    waiting = feed.poll.future(PollRequest(node="b", after=start.cursor, wait_ms=50_000))
    admin.apply(texts(workload("other", "a", "10.0.0.3")))
    revision = admin.apply(texts(WEB_TO_DB)).revision
    response = waiting.result()
    assert (response.snapshot, response.cursor.revision) == (False, revision)
    assert Picture(response.updates).names("policy") == ["web-to-db"]


def test_pages_show_one_revision_whatever_happens_meanwhile(admin, feed, monkeypatch):
    monkeypatch.setattr(feed_service, "MAX_PAGE_BYTES", 1)
    revision = admin.apply(texts(WEB, DB, WEB_TO_DB)).revision
    page = first = feed.poll(PollRequest(node="b"))
    picture = Picture(page.updates)
    admin.apply(texts(DB), prune=True)
    while page.next_page:
        page = feed.poll(PollRequest(node="b", next_page=page.next_page))
        picture.take(page.updates)
    assert (page.cursor.revision, picture.names("policy")) == (revision, ["web-to-db"])
    assert feed.poll(PollRequest(node="b", next_page=first.next_page)).page_expired


def test_a_host_that_was_current_needs_no_snapshot_after_a_restart(server, admin, feed):
    admin.apply(texts(WEB, DB))
    cursor = feed.poll(PollRequest(node="b")).cursor
    server.stop()
    server.start()
    assert not feed.poll(PollRequest(node="b", after=cursor)).snapshot
    cursor.release = "another"
    assert feed.poll(PollRequest(node="b", after=cursor)).snapshot


@pytest.mark.parametrize("later_changes", [0, 1, 2])
def test_a_store_that_went_back_in_time_is_noticed(server, admin, feed, later_changes):
    admin.apply(texts(WEB, DB))
    server.stop()
    shutil.copy(server.data / "store.db", server.data / "old")
    server.start()
    admin.apply(texts(WEB_TO_DB))
    cursor = feed.poll(PollRequest(node="b")).cursor
    server.stop()
    shutil.move(server.data / "old", server.data / "store.db")
    server.start()
    for number in range(later_changes):
        admin.apply(texts(workload(f"other{number}", "a", f"10.0.1.{number}")))
    response = feed.poll(PollRequest(node="b", after=cursor))
    assert (response.snapshot, response.store_replaced) == (True, True)
    assert Picture(response.updates).names("policy") == []
    feed.report(NodeReport(node="b", applied=cursor))
    assert admin.wait(1, 0, ["b"]) == ["b"]


def test_wait_names_only_the_hosts_that_a_change_has_yet_to_reach(admin, feed):
    admin.apply(texts(WEB, DB))
    for node in "ab":
        feed.report(NodeReport(node=node, applied=feed.poll(PollRequest(node=node)).cursor))
    revision = admin.apply(texts(WEB_TO_DB)).revision
    assert admin.wait(revision, 0.01, ["a", "b"]) == ["b"]
    feed.report(NodeReport(node="b", applied=feed.poll(PollRequest(node="b")).cursor))
    assert admin.wait(revision, 50, ["a", "b"]) == []


def write(server, plan):
    asyncio.run_coroutine_threadsafe(server.controller.replica.write(plan), server._loop).result()


def test_a_member_has_its_share_unasked_until_it_is_removed(server, admin, feed):
    admin.apply(texts(WEB, DB, WEB_TO_DB))
    write(server, lambda txn: server.controller.nodes.put(txn, "b", NodeRecord()))
    server.stop()
    server.start()
    shares = server.controller._calculation.shares
    eventually(lambda: "b" in shares)
    assert "a" not in shares
    admin.remove_host("b")
    assert "b" not in shares
    assert Picture(feed.poll(PollRequest(node="b")).updates).names("policy") == ["web-to-db"]


def test_changes_are_let_go_once_the_host_reports_them(server, admin, feed, monkeypatch):
    monkeypatch.setattr(share_keeper, "_TRIM_SECONDS", 0.01)
    server.stop()
    server.start()
    write(server, lambda txn: server.controller.nodes.put(txn, "b", NodeRecord()))
    earlier = feed.poll(PollRequest(node="b")).cursor
    admin.apply(texts(WEB, DB))
    news = feed.poll(PollRequest(node="b", after=earlier))
    assert not news.snapshot
    feed.report(NodeReport(node="b", applied=news.cursor))
    eventually(lambda: feed.poll(PollRequest(node="b", after=earlier)).snapshot)
    assert not feed.poll(PollRequest(node="b", after=news.cursor)).snapshot


async def test_a_share_that_fails_half_way_is_never_served(tmp_path, monkeypatch):
    store = SqliteStore(tmp_path / "store.db")
    controller = Controller(store)
    await controller.load()
    await controller.rollout.apply("test", ApplyRequest(documents=texts(WEB, DB, WEB_TO_DB)))
    monkeypatch.setattr(policies, "RuleTranslation", None)
    with pytest.raises(StoreError, match="cannot work out the share of b"):
        await controller._keeper.work_out("b")
    with pytest.raises(Unavailable):
        controller.replica.require_available()
    await store.close()
