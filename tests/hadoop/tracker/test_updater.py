"""Our node against our service, over real sockets."""

import asyncio
import socket
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from ripstop import rpc
from ripstop.hadoop import (
    MasterKey,
    NodeAction,
    NodeHealth,
    NodeId,
    NodeStatusUpdater,
    Resource,
    RMProxy,
)
from tests.support.hadoop_tracker import kinds, running_node, serving, until

NODE = NodeId("web-1", 45454)


@pytest.fixture
def address(tmp_path):
    return f"unix:{tmp_path}/a.sock"


@pytest.fixture
async def proxy(address):
    async with RMProxy(address) as proxy:
        yield proxy


class Tampered:
    """A tracker whose heartbeat responses pass through `change`, which may raise."""

    def __init__(self, tracker, change):
        self.register_node_manager = tracker.register_node_manager
        self.requests = []
        self._tracker = tracker
        self._change = change

    async def node_heartbeat(self, request):
        self.requests.append(request)
        return self._change(await self._tracker.node_heartbeat(request), len(self.requests))


async def test_a_node_registers_heartbeats_and_unregisters(address, proxy):
    resource = Resource(2048, 2)
    async with serving(address) as service, running_node(proxy, NODE, resource=resource) as node:
        await until(lambda: service.heard.count("heartbeat") >= 3)
        assert node.registered
        assert service.nodes[NODE].resource == resource
        await node.unregister()
        assert await node.task is None
        assert service.heard[-1] == "unregistered"
        assert not service.nodes
        assert not node.registered
        assert kinds(node.events) == ["registered"]


async def test_a_node_waits_for_its_server_and_resyncs_when_that_restarts(address, proxy, caplog):
    async with running_node(proxy, NODE) as node:
        await until(lambda: "could not register" in caplog.text)
        for _ in range(2):
            async with serving(address) as service:
                await until(lambda: "heartbeat" in service.heard)
        assert kinds(node.events) == ["registered", "resync", "registered"]


async def test_a_failover_is_a_resync(address, tmp_path):
    other = f"unix:{tmp_path}/b.sock"
    async with (
        serving(other) as second,
        RMProxy([address, other]) as proxy,
        AsyncExitStack() as stack,
    ):
        async with serving(address) as first:
            node = await stack.enter_async_context(running_node(proxy, NODE))
            await until(lambda: "heartbeat" in first.heard)
            assert not second.nodes
        await until(lambda: "heartbeat" in second.heard)
        assert kinds(node.events) == ["registered", "resync", "registered"]
        assert str(proxy.address) == other


async def test_a_frozen_server_is_passed_over(address, monkeypatch):
    monkeypatch.setattr("ripstop.hadoop.proxy.HEDGE_AFTER", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        async with (
            serving(address) as service,
            RMProxy([frozen.getsockname(), address]) as proxy,
            running_node(proxy, NODE),
        ):
            await until(lambda: "heartbeat" in service.heard, patience=30)


async def test_a_refused_node_is_shut_down_and_can_run_again(address, proxy):
    refusals = {}
    async with (
        serving(address, admit=lambda node, caller: refusals.get(node)) as service,
        running_node(proxy, NODE) as node,
    ):
        await until(lambda: "heartbeat" in service.heard)
        refusals[NODE] = "removed by the operator"
        await node.task
        await node.run()
        assert node.events[1:] == [("shutdown", "removed by the operator")] * 2
        assert not node.registered


async def test_admission_sees_who_calls(address):
    users = set()
    async with (
        serving(address, admit=lambda node, caller: users.add(caller.user)) as service,
        RMProxy(address, credentials=rpc.SimpleUser("yarn")) as proxy,
        running_node(proxy, NODE),
    ):
        await until(lambda: "heartbeat" in service.heard)
    assert users == {"yarn"}


async def test_a_change_of_health_need_not_wait_for_the_interval(address, proxy):
    reports = [NodeHealth()]
    async with (
        serving(address, heartbeat_interval=500) as service,
        running_node(proxy, NODE, health=lambda: reports[-1]) as node,
    ):
        await until(lambda: "heartbeat" in service.heard)
        reports.append(NodeHealth(False, "cannot read b\udcffd"))
        node.heartbeat_now()
        await until(lambda: "health_changed" in service.heard)
        assert service.nodes[NODE].health == NodeHealth(False, "cannot read b?d")
        assert service.heard.count("heartbeat") == 2


async def test_a_cancelled_node_expires(address, proxy):
    now = [0.0]
    async with serving(address, clock=lambda: now[0]) as service:
        async with running_node(proxy, NODE) as node:
            await until(lambda: "heartbeat" in service.heard)
            with pytest.raises(RuntimeError, match="already running"):
                await node.run()
        assert node.task.cancelled()

        def an_hour_later():
            now[0] += 3600
            return not service.nodes

        await until(an_hour_later)
        assert service.heard[-1] == "expired"


async def test_a_lost_response_costs_no_resync(address, proxy):
    def lose_the_second(response, count):
        if count == 2:
            raise rpc.ConnectionLostError("cut")
        return response

    tracker = Tampered(proxy, lose_the_second)
    async with serving(address), running_node(tracker, NODE) as node:
        await until(lambda: len(tracker.requests) >= 4)
    assert [request.response_id for request in tracker.requests[:4]] == [0, 1, 1, 2]
    assert kinds(node.events) == ["registered"]


async def test_a_node_reports_the_newest_keys_that_it_was_given(address, proxy):
    rolled = MasterKey(7, b"new")
    tracker = Tampered(
        proxy,
        lambda response, count: replace(response, node_token_key=rolled if count == 1 else None),
    )
    async with serving(address), running_node(tracker, NODE) as node:
        await until(lambda: len(tracker.requests) >= 3)
    welcome = node.events[0][1]
    requests = tracker.requests[:3]
    assert [r.node_token_key for r in requests] == [welcome.node_token_key, rolled, rolled]
    assert {r.container_token_key for r in requests} == {welcome.container_token_key}


async def test_unregistering_without_a_server_only_warns(proxy, caplog):
    async with running_node(proxy, NODE) as node:
        await node.unregister()
        await node.task
    assert "could not unregister web-1:45454" in caplog.text


async def test_a_thousand_nodes(address, proxy):
    async with serving(address, heartbeat_interval=500) as service, AsyncExitStack() as stack:
        for number in range(1000):
            await stack.enter_async_context(running_node(proxy, NodeId(f"node-{number}")))
        await until(lambda: service.heard.count("heartbeat") == 1000)
        assert len(service.nodes) == 1000


async def test_a_new_size_and_the_token_number_are_kept(address, proxy):
    larger = Resource(8192, 8)

    def change(response, number):
        if number == 1:
            return replace(response, resource=larger, token_sequence_number=7)
        return replace(response, action=NodeAction.RESYNC) if number == 2 else response

    tracker = Tampered(proxy, change)
    async with serving(address) as service, running_node(tracker, NODE, resource=Resource(1, 1)):
        await until(lambda: len(tracker.requests) > 2)
        assert service.nodes[NODE].resource == larger
        assert [each.token_sequence_number for each in tracker.requests[:3]] == [0, 7, 0]


async def test_a_callback_that_raises_does_not_end_the_heartbeats(address, proxy, caplog):
    def broken(*_):
        raise OSError("no disk")

    node = NodeStatusUpdater(proxy, NODE, health=broken, on_registered=broken)
    async with serving(address) as service:
        running = asyncio.create_task(node.run())
        await until(lambda: service.heard.count("heartbeat") >= 3 or running.done())
        expected = NodeHealth(False, "the health check failed: OSError('no disk')")
        assert service.nodes[NODE].health == expected
        await node.unregister()
        await running
    assert sum(record.exc_info is not None for record in caplog.records) == 2
