"""Workloads start while the controller is away: a real agent, controller and kernel."""

import asyncio
import contextlib
import json
from itertools import count

import pytest

from ripstop import rpc
from ripstop.agent.attach.attacher import AttachError
from ripstop.agent.sync.agent import Agent
from ripstop.daemons.restore import state_folder
from ripstop.host.settings import DataplaneSettings
from ripstop.kernel.netns import NetNamespace
from ripstop.messages.hosts_pb2 import ClaimRequest, Port, WorkloadSpec
from ripstop.protocols.admin import AdminClient
from ripstop.protocols.hosts import HostsProtocol
from ripstop.protocols.target import Target
from tests.support.controller import ControllerThread, eventually
from tests.support.documents import allow, texts
from tests.support.host import Peer, dropped, passes

POLICY = allow("web-to-db", "web", "db")


class Site(contextlib.AsyncExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder, self._ids, self.ids = folder, count(), {}
        self.server = self.enter_context(ControllerThread(folder))
        self.admin = self.enter_context(AdminClient([self.server.address]))
        self.start_agent()
        self.push_async_callback(self.stop_agent)

    def start_agent(self):
        target = Target([self.server.address])
        self.agent = Agent("here", target, state_folder(self._folder), DataplaneSettings())
        self._running = asyncio.create_task(self.agent.run())

    async def stop_agent(self):
        self._running.cancel()
        await asyncio.wait([self._running])

    async def start(self, name, app=None, deadline=60, **more):
        """Under a new id each time, as with `ripstop run`."""
        namespace = self.enter_context(NetNamespace.create())
        spec = WorkloadSpec(runtime="run", namespace="default", name=name, **more)
        spec.id, spec.labels["app"] = str(next(self._ids)), app or name
        attached = await self.agent.attacher.attach(namespace, spec, deadline=deadline)
        self.ids[name] = spec.id
        return Peer(namespace, attached.claim.addresses[0], "")

    async def stop(self, name):
        await self.agent.attacher.detach(self.ids[name])

    def stored(self):
        bodies = (
            json.loads(e.document)["body"] for e in self.admin.get("WorkloadEndpoint").objects
        )
        return sorted(body["spec"]["ipNetworks"][0].removesuffix("/32") for body in bodies)

    async def until_confirmed(self, *peers):
        await until(lambda: not self.agent._claims.offline())
        await until(lambda: self.stored() == sorted(peer.v4 for peer in peers))

    def empty_the_store(self):
        for file in self._folder.glob("store.db*"):
            file.unlink()


async def until(condition):
    await asyncio.to_thread(eventually, condition)


@pytest.fixture
async def site(netns, tmp_path):
    async with Site(tmp_path) as site:
        yield site


async def test_those_that_ran_before_start_under_the_newest_policy(site):
    before = [(await site.start(name)).v4 for name in ("db", "web", "other")]
    await site.stop("db")
    await site.stop("other")
    await site.agent.enforced(site.admin.apply(texts(POLICY)).revision)
    site.server.stop()
    await site.stop("web")

    db, web, other = [await site.start(name) for name in ("db", "web", "other")]
    assert [db.v4, web.v4, other.v4] == before
    second = await site.start("second", "web")
    assert second.v4 not in before
    for name, app, why in ("third", "web", "no address left"), ("new", "new", "these labels has"):
        with pytest.raises(AttachError, match=why):
            await site.start(name, app, deadline=2)

    def check():
        assert passes(web, db, 5432) and passes(second, db, 5432) and dropped(other, db, 5432)

    check()
    await site.stop_agent()
    site.start_agent()
    await site.agent.started()
    check()
    site.server.start()
    twin = await site.start("db")
    await site.until_confirmed(db, web, other, second, twin)
    assert len(set(site.stored())) == 5
    check()
    assert site.agent.health().healthy


async def test_a_published_port_is_not_taken_twice(site):
    ports = [Port(protocol="tcp", port=80, host_port=8080)]
    await site.start("web", ports=ports)
    site.server.stop()
    with pytest.raises(AttachError, match="port 8080 is already published by default/web"):
        await site.start("second", "web", deadline=2, ports=ports)
    await site.stop("web")
    await site.start("web", ports=ports)


async def test_an_emptied_controller_leaves_a_workload_policed_until_it_has_a_policy(site):
    site.admin.apply(texts(POLICY))
    web, other = await site.start("web"), await site.start("other")
    await site.start("db")
    await site.stop("db")
    site.server.stop()
    db = await site.start("db")
    site.empty_the_store()
    site.server.start()
    await site.until_confirmed(db, web, other)
    await site.stop_agent()
    site.start_agent()
    await site.start("late")
    assert "does not police 1 workloads, such as default/db" in site.agent.health().report
    assert passes(web, db, 5432) and dropped(other, db, 5432)

    await site.agent.enforced(site.admin.apply(texts(allow("new", "other", "db"))).revision)
    assert passes(other, db, 5432) and dropped(web, db, 5432)
    assert "does not police" not in site.agent.health().report


async def test_a_workload_is_cut_off_if_another_controller_has_given_its_address_away(site):
    await site.start("db")
    web = await site.start("web")
    await site.stop("db")
    site.server.stop()
    db = await site.start("db")
    await site.stop_agent()
    site.empty_the_store()
    site.server.start()
    with rpc.get_proxy(HostsProtocol, site.server.address) as hosts:
        spec = WorkloadSpec(id="x", runtime="run", namespace="default", name="x")
        far = hosts.claim(ClaimRequest(node="far", interface="calix", workload=spec))
    assert far.addresses == [db.v4]
    site.start_agent()
    await site.start("late")
    await until(lambda: f"default/db: {db.v4} is held by" in site.agent.health().report)
    assert dropped(db, web, 80)
