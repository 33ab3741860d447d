"""Who may hand in and read flows, and that every controller has them all."""

import asyncio
import contextlib
import os
import tempfile
from dataclasses import replace

import pytest

from ripstop import rpc
from ripstop.agent.flows import uploader
from ripstop.agent.flows.uploader import Uploader
from ripstop.controller.flows import service
from ripstop.controller.store.etcd.store import EtcdStore
from ripstop.controller.store.sqlite import SqliteStore
from ripstop.flows import avro
from ripstop.flows.reader import FlowReader
from ripstop.manifests import loads
from ripstop.messages import admin_pb2
from ripstop.messages import flows_pb2 as pb
from ripstop.protocols.admin import AdminClient
from ripstop.protocols.errors import NotYet, Refused
from ripstop.protocols.flows import FlowsClient, FlowsProtocol
from ripstop.protocols.target import Target
from tests.support.controller import serving
from tests.support.etcd import Etcd
from tests.support.flows import NOON, flow, read_all
from tests.support.secure import SecureCluster

JOB = """
apiVersion: projectcalico.org/v3
kind: WorkloadEndpoint
metadata: {name: job, namespace: batch, labels: {app: job}}
spec: {node: a, interfaceName: cali1, ipNetworks: [10.0.0.1/32]}
"""


def seen(number=0, **fields):
    return flow("10.0.0.1", "203.0.113.1", number, logged=NOON + number, **fields)


def batch(*records, node="a"):
    return pb.Batch(node=node, id=os.urandom(8), records=avro.encode(records))


def test_roles(tmp_path):
    with SecureCluster(tmp_path) as cluster:
        node = cluster.proxy(FlowsProtocol, cluster.node("a"))
        reader = cluster.proxy(FlowsProtocol, cluster.issue("reader"))
        admin = cluster.proxy(FlowsProtocol, cluster.issue("admin"))
        once = batch(seen())
        node.report(once)
        node.report(once)
        for forbidden in (
            lambda: node.fetch(pb.FetchRequest()),
            lambda: node.report(batch(seen(host="b"), node="b")),
            lambda: node.describe(batch(seen(host="b"), node="b")),
            lambda: reader.report(batch(seen())),
            lambda: reader.describe(batch(seen())),
        ):
            with pytest.raises(rpc.AccessControlError):
                forbidden()
        for bad in (
            batch(seen(host="b")),
            batch(seen(last=1 << 60)),
            batch(flow("nowhere", "10.0.0.1")),
            batch(*[seen()] * 600),
            pb.Batch(node="a", id=b"1", records=b"\x02noise"),
        ):
            with pytest.raises(Refused):
                node.report(bad)
        for person in (reader, admin):
            assert list(avro.read_container(person.fetch(pb.FetchRequest()).data)) == [seen()]


def test_a_host_that_takes_too_much_time_waits_and_others_do_not(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "_MAX_CPU_PER_HOST", 1e-6)
    monkeypatch.setattr(service, "_BURST_SECONDS", 1e-4)
    monkeypatch.setattr(service, "_MAX_CPU_TOTAL", 1e6)
    with SecureCluster(tmp_path) as cluster:
        flows = cluster.proxy(FlowsProtocol, cluster.issue("admin"))
        flows.report(batch(*[seen()] * 100))
        with pytest.raises(NotYet):
            flows.report(batch(seen()))
        flows.report(batch(seen(host="b"), node="b"))


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


@contextlib.asynccontextmanager
async def carrying(*addresses):
    carrier = Uploader("a", Target(addresses), logs_allowed=True)
    running = asyncio.create_task(carrier.run())
    try:
        yield carrier
    finally:
        running.cancel()
        await asyncio.wait([running])


@pytest.mark.heavy
async def test_on_etcd_every_controller_has_every_flow_and_a_reader_fails_over(netns, tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        etcd = stack.enter_context(Etcd(tmp_path))

        async def start(name, within, address=None):
            store = EtcdStore(etcd.urls, "/ripstop")
            within.push_async_callback(store.close)
            return (await within.enter_async_context(serving(store, address, tmp_path / name)))[1]

        def ports(name):
            return [record.port for record in read_all(tmp_path / name)]

        first_life = await stack.enter_async_context(contextlib.AsyncExitStack())
        sockets = stack.enter_context(tempfile.TemporaryDirectory())
        addresses = [await start("one", first_life, f"unix:{sockets}/1"), await start("two", stack)]
        admin = stack.enter_context(AdminClient(addresses[1:]))
        await asyncio.to_thread(admin.apply, [loads(JOB).documents[0].to_json()])
        carrier = await stack.enter_async_context(carrying(*addresses))
        reader = FlowReader(stack.enter_context(FlowsClient(Target(addresses))))

        await carrier.upload([seen(1)])
        await until(lambda: ports("one") == ports("two") == [1])
        assert [r.port for r in await asyncio.to_thread(list, reader.read())] == [1]

        await first_life.aclose()
        [described] = await carrier.upload([seen(2)])
        assert described.source.labels["app"] == "job"
        await until(lambda: ports("two") == [1, 2])
        assert await asyncio.to_thread(list, reader.read()) == [described]

        await start("one", stack, addresses[0])
        await until(lambda: ports("one") == [1, 2])


async def test_flows_wait_for_a_controller_and_what_cannot_wait_is_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(uploader, "MAX_BACKLOG_BYTES", 1)
    monkeypatch.setattr(uploader, "_RETRY_SECONDS", 0.05)
    monkeypatch.chdir(tmp_path)
    store = SqliteStore(tmp_path / "store.db")
    async with carrying("unix:socket") as carrier:
        assert await carrier.upload([seen(1)]) == [seen(1)]
        await carrier.upload([seen(2, count=5)])
        async with serving(store, "unix:socket", tmp_path / "flows"):
            await until(lambda: len(read_all(tmp_path / "flows")) == 2)
    await store.close()
    kept, lost = read_all(tmp_path / "flows")
    assert (kept, lost.verdict, lost.count) == (seen(1), "skipped", 5)


def test_a_workload_that_has_just_gone_is_still_named(tmp_path):
    with SecureCluster(tmp_path) as cluster, AdminClient([cluster.local]) as admin:
        flows = cluster.proxy(FlowsProtocol, cluster.node("a"))
        flows.report(pb.Batch(node="a"))
        [job] = loads(JOB).documents
        admin.apply([job.to_json()])
        admin.apply([], delete=[admin_pb2.Key(**job.key._asdict())])
        [record] = avro.decode(flows.describe(batch(seen())).records)
    assert (record.source.name, record.source.labels["app"]) == ("batch/job", "job")
    assert replace(record, source=seen().source) == seen()


def test_a_staged_domain_rule_is_judged_by_the_recorded_domains(tmp_path):
    job = {"apiVersion": "projectcalico.org/v3", "kind": "WorkloadEndpoint"}
    job["metadata"] = {"name": "job", "namespace": "batch"}
    job["spec"] = {"node": "a", "interfaceName": "cali1", "ipNetworks": ["10.0.0.1/32"]}
    job["spec"]["profiles"] = ["projectcalico-default-allow"]
    staged = job | {"kind": "StagedGlobalNetworkPolicy", "metadata": {"name": "out"}}
    staged["spec"] = {"egress": [{"action": "Allow", "destination": {"domains": ["*.a.example"]}}]}
    records = [seen(443, direction="egress", domains=(f"www.{x}.example",)) for x in "ab"]
    with SecureCluster(tmp_path) as cluster:
        cluster.apply(job, staged)
        described = cluster.proxy(FlowsProtocol, cluster.node("a")).describe(batch(*records))
    assert [(each.verdict, each.domains) for each in avro.decode(described.records)] == [
        ("allow", ("www.a.example",)),
        ("would-deny", ("www.b.example",)),
    ]
