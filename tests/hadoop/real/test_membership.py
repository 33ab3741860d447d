"""Our node on a real ResourceManager, and a real NodeManager on our service."""

import asyncio

import pytest

from ripstop.hadoop import (
    Configuration,
    ContainerId,
    ContainerState,
    ContainerStatus,
    NodeAction,
    NodeHealth,
    NodeHeartbeatRequest,
    NodeId,
    NodeState,
    RegisterNodeManagerRequest,
    Resource,
    RMProxy,
    YarnClient,
)
from tests.support.hadoop import RELEASE, Cluster, wait_until, yarn_settings
from tests.support.hadoop_tracker import kinds, running_node, serving, until

pytestmark = pytest.mark.heavy

ROOMY = Resource(2048, 2)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("membership"), yarn_settings()) as cluster:
        cluster.start_resource_manager()
        yield cluster


@pytest.fixture
async def proxy(cluster):
    for service in "", "resource-tracker.":
        address = cluster.settings[f"yarn.resourcemanager.{service}address"]
        cluster.daemons["rm"].wait_for_port(address)
    async with RMProxy.from_configuration(Configuration(cluster.conf_dir)) as proxy:
        yield proxy


async def listed(cluster, node_id, state):
    with YarnClient.from_configuration(Configuration(cluster.conf_dir)) as yarn:
        [report] = await asyncio.to_thread(
            wait_until, lambda: [n for n in yarn.nodes(states=[state]) if n.node_id == node_id]
        )
    return report


async def test_our_node_runs_falls_ill_resyncs_and_leaves(cluster, proxy):
    node_id, health = NodeId("localhost", 1), [NodeHealth()]
    async with running_node(proxy, node_id, resource=ROOMY, health=lambda: health[-1]) as node:
        assert (await listed(cluster, node_id, NodeState.RUNNING)).capacity == ROOMY

        health.append(NodeHealth(False, "disk full"))
        assert (await listed(cluster, node_id, NodeState.UNHEALTHY)).health_report == "disk full"
        health.pop()

        cluster.daemons["rm"].kill()
        cluster.daemons["rm"].start()
        await until(lambda: kinds(node.events) == ["registered", "resync", "registered"])
        assert node.events[0][1].rm_identifier < node.events[2][1].rm_identifier
        cluster.daemons["rm"].wait_for_port(cluster.settings["yarn.resourcemanager.address"])
        await listed(cluster, node_id, NodeState.RUNNING)

        await node.unregister()
        await listed(cluster, node_id, NodeState.SHUTDOWN)


async def test_a_node_without_resources_is_shut_down(proxy):
    async with running_node(proxy, NodeId("localhost", 2)) as node:
        await node.task
    [(kind, reason)] = node.events
    assert kind == "shutdown"
    assert "minimum allocations" in reason


async def test_a_container_of_an_unknown_application_is_to_be_cleaned_up(proxy):
    node_id, container = NodeId("localhost", 4), ContainerId.parse("container_e02_1_0007_01_000009")
    running = (ContainerStatus(container, ContainerState.RUNNING, Resource(1024, 1)),)
    await proxy.register_node_manager(
        RegisterNodeManagerRequest(node_id, ROOMY, containers=running)
    )
    response = await proxy.node_heartbeat(NodeHeartbeatRequest(node_id, 0, containers=running))
    while response.action is NodeAction.NORMAL and not response.applications_to_clean_up:
        await asyncio.sleep(response.next_heartbeat)
        request = NodeHeartbeatRequest(node_id, response.response_id, containers=running)
        response = await proxy.node_heartbeat(request)
    assert response.applications_to_clean_up == (container.application,)


async def test_both_servers_answer_response_ids_alike(proxy, tmp_path):
    async def answers(tracker):
        node_id = NodeId("localhost", 3)
        responses = [await tracker.node_heartbeat(NodeHeartbeatRequest(node_id, 0))]
        await tracker.register_node_manager(RegisterNodeManagerRequest(node_id, ROOMY))
        for response_id in 0, 0, 1, 2, 2, 1:
            request = NodeHeartbeatRequest(node_id, response_id)
            responses.append(await tracker.node_heartbeat(request))
        return [(r.action, r.response_id, r.next_heartbeat) for r in responses]

    address = f"unix:{tmp_path}/ours.sock"
    async with serving(address, heartbeat_interval=0.1), RMProxy(address) as ours:
        resync = (NodeAction.RESYNC, 0, 0)
        normal = [(NodeAction.NORMAL, number, 0.1) for number in (1, 1, 2, 3, 3)]
        assert await answers(ours) == await answers(proxy) == [resync, *normal, resync]


async def test_a_real_node_manager_heartbeats_resyncs_and_obeys_shutdown(tmp_path):
    settings = yarn_settings()
    address = settings["yarn.resourcemanager.resource-tracker.address"].replace(
        "localhost", "127.0.0.1"
    )
    refusal = [None]
    with Cluster(tmp_path, settings) as cluster:
        manager = cluster.start_node_manager()
        async with serving(address) as service:
            await until(lambda: service.heard.count("heartbeat") >= 50)
            [node] = service.nodes.values()
            assert service.heard.count("registered") == 1
            assert (node.node_id.host, node.resource) == ("localhost", Resource(4096, 4))
            assert (node.version, node.health.healthy) == (RELEASE or "3.4.1", True)

        async with serving(address, admit=lambda node, caller: refusal[0]) as restarted:
            await until(lambda: "heartbeat" in restarted.heard)
            assert [*restarted.nodes] == [node.node_id]
            refusal[0] = "retired by the test"
            await until(lambda: manager.process.poll() is not None)
            assert "retired by the test" in manager.log.read_text()

            refusal[0] = None
            restarted.heard.clear()
            manager.start()
            await until(lambda: "heartbeat" in restarted.heard)
            await asyncio.to_thread(manager.stop)
            assert restarted.heard[-1] == "unregistered"
