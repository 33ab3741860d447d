"""A real controller, agent and kernel, and the one call that every runtime makes."""

import asyncio
import contextlib
import socket
import subprocess

import pytest

from ripstop.agent.attach.attacher import AttachError
from ripstop.agent.sync.agent import Agent
from ripstop.agent.sync.takeover import Takeover
from ripstop.controller.store.sqlite import SqliteStore
from ripstop.daemons.restore import state_folder
from ripstop.host.settings import DataplaneSettings
from ripstop.kernel.netns import NetNamespace
from ripstop.kernel.network import Network
from ripstop.messages.hosts_pb2 import WorkloadSpec
from ripstop.protocols.admin import AdminClient
from ripstop.protocols.target import Target
from tests.support.controller import ControllerThread, eventually
from tests.support.documents import allow, manifest, texts


class Site:
    def __init__(self, server, admin, attacher, stack):
        self.server, self.admin, self.attacher, self._stack = server, admin, attacher, stack
        self.namespaces = {}

    async def attach(self, name, deadline=60, **labels):
        if name not in self.namespaces:
            self.namespaces[name] = self._stack.enter_context(NetNamespace.create())
        spec = WorkloadSpec(id=name, runtime="test", namespace="default", name=name, labels=labels)
        return await self.attacher.attach(self.namespaces[name], spec, deadline=deadline)

    def socket_in(self, name):
        with self.namespaces[name].entered():
            return self._stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))

    def stored(self):
        return [one.key.name for one in self.admin.get("WorkloadEndpoint").objects]

    async def until_nothing_is_stored(self):
        await asyncio.to_thread(eventually, lambda: not self.stored())


def workload_links():
    with Network() as host:
        return [link.name for link in host.links.all() if link.name != "lo"]


@pytest.fixture
async def site(netns, tmp_path):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(ControllerThread(tmp_path))
        admin = stack.enter_context(AdminClient([server.address]))
        agent = Agent("here", Target([server.address]), state_folder(tmp_path), DataplaneSettings())
        running = asyncio.create_task(agent.run())
        yield Site(server, admin, agent.attacher, stack)
        running.cancel()
        await asyncio.wait([running])


async def test_the_first_packet_is_already_judged(site):
    site.admin.apply(texts(allow("web-to-db", "web", "db")))
    database = (await site.attach("db", app="db")).claim.addresses[0], 5432
    listener = site.socket_in("db")
    listener.bind(database)
    listener.settimeout(30)
    for name in ("stranger", "web"):
        await site.attach(name, app=name)
        site.socket_in(name).sendto(name.encode(), database)
    assert listener.recv(100) == b"web"


async def test_no_link_is_made_before_the_host_has_rules(site, monkeypatch):
    async def never_in_sync():
        await asyncio.Event().wait()

    monkeypatch.setattr(site.attacher, "_mtu", never_in_sync)
    spec = WorkloadSpec(id="web", runtime="test", namespace="default", name="web")
    with NetNamespace.create() as namespace, pytest.raises(AttachError) as failure:
        await site.attacher.attach(namespace, spec, mtu=1400, deadline=1)
    assert failure.value.temporary


async def test_a_link_is_down_until_its_claim_is_granted(site):
    await site.attach("web")
    site.server.stop()
    attaching = asyncio.create_task(site.attach("db", app="db"))
    name = site.attacher.interface_for("db")
    with Network() as host:
        await asyncio.to_thread(eventually, lambda: host.links.find(name))
        assert not host.links.get(name).up
        site.server.start()
        await attaching
        assert host.links.get(name).up


async def test_a_repeat_gives_the_same_answer_and_a_detach_leaves_nothing(site):
    # Less than the 10 s for which a poll with no news is held.
    first, again = await site.attach("web"), await site.attach("web", deadline=8)
    assert (again.claim.addresses, again.mac) == (first.claim.addresses, first.mac)
    for _ in range(2):
        await site.attacher.detach("web")
    assert workload_links() == []
    await site.until_nothing_is_stored()


async def test_without_a_controller_attach_fails_and_detach_is_reported_later(site):
    web = await site.attach("web")
    site.server.stop()
    with pytest.raises(AttachError, match="no controller answers") as failure:
        await site.attach("db", deadline=0.2)
    assert failure.value.temporary
    assert workload_links() == [web.claim.interface]
    await site.attacher.detach("web")
    assert workload_links() == []
    site.server.start()
    await site.until_nothing_is_stored()


async def test_a_workload_starts_while_the_host_still_has_a_lost_stores_revision(site, monkeypatch):
    async def take_late(*arguments):
        await asyncio.sleep(0.5)
        await take(*arguments)

    for number in range(20):
        revision = site.admin.apply(texts(allow(f"p{number}", "web", "db"))).revision
    await asyncio.to_thread(site.admin.wait, revision, 60, ["here"])
    take = Takeover.take
    monkeypatch.setattr(Takeover, "take", take_late)
    await asyncio.to_thread(site.server.stop)
    site.server._open_store = lambda: SqliteStore(site.server.data / "empty.db")
    await asyncio.to_thread(site.server.start)
    claim = (await site.attach("web")).claim
    assert claim.revision < revision and site.attacher.status(claim).status == "up"


async def test_a_namespace_that_just_ends_gives_its_address_back(site):
    await site.attach("web")
    site.namespaces["web"].close()
    await site.until_nothing_is_stored()


async def test_an_owners_end_leaves_alone_a_successor_with_its_id(site):
    spec = WorkloadSpec(id="job", runtime="test", namespace="default", name="job")
    with contextlib.ExitStack() as stack:
        owners = [stack.enter_context(subprocess.Popen("cat", stdin=subprocess.PIPE)) for _ in "ab"]
        for owner in owners:
            namespace = stack.enter_context(NetNamespace.create())
            attached = await site.attacher.attach(namespace, spec, owner=owner.pid, deadline=60)
        owners[0].communicate()
        other = await site.attach("other")
        assert set(workload_links()) == {attached.claim.interface, other.claim.interface}
        owners[1].communicate()
        await asyncio.to_thread(eventually, lambda: site.stored() == ["other"])


async def test_a_refusal_leaves_nothing(site):
    site.admin.apply(texts(manifest("IPPool", "one", {"cidr": "10.0.0.1/32", "blockSize": 32})))
    with pytest.raises(AttachError, match="not a label value"):
        await site.attach("odd", app="line\nbreak")
    web = await site.attach("web")
    with pytest.raises(AttachError, match="no address is left"):
        await site.attach("db")
    assert (workload_links(), site.stored()) == ([web.claim.interface], ["web"])


async def test_the_hosts_own_namespace_is_refused(site, netns):
    with pytest.raises(AttachError, match="host's own"):
        await site.attacher.attach(netns, WorkloadSpec(id="x"))
