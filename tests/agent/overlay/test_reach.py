"""Three real hosts: `a` and `b` share a subnet, and `far` is behind a router.

The router knows nothing of the pools, so only a tunnel or NAT gets a workload's packet past it.
"""

import asyncio
import contextlib
import socket
import struct
import subprocess
import time

import pytest

from ripstop.agent.sync.agent import Agent
from ripstop.daemons.restore import state_folder
from ripstop.host.settings import OVERLAY_DEVICE, DataplaneSettings
from ripstop.kernel.cleanup import remove_everything
from ripstop.kernel.firewall import drop_counts
from ripstop.kernel.netns import NetNamespace
from ripstop.kernel.network import Network
from ripstop.kernel.routes import RIPSTOP, Route
from ripstop.kernel.tunnel import NETWORK_ID
from ripstop.messages.hosts_pb2 import WorkloadSpec
from ripstop.protocols.admin import AdminClient
from ripstop.protocols.target import Target
from tests.support.controller import ControllerThread
from tests.support.documents import manifest, texts
from tests.support.kernel import add_bridge

SUBNETS = {"a": 1, "b": 1, "far": 2, "stranger": 2}
IP_MTU_DISCOVER, NEVER_FRAGMENT = 10, 2


def address(host, version=4, number=None):
    subnet, number = SUBNETS[host], number or 10 + list(SUBNETS).index(host)
    return f"198.18.{subnet}.{number}" if version == 4 else f"2001:db8:{subnet}::{number}"


def pools(mode="CrossSubnet"):
    return texts(
        *(
            manifest("IPPool", name, {"cidr": cidr, "vxlanMode": mode, "natOutgoing": True})
            for name, cidr in (("four", "10.8.0.0/16"), ("six", "fd00:8::/64"))
        )
    )


async def until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition did not come true in time"
        await asyncio.sleep(0.02)
    return result


class Site:
    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        self.server = stack.enter_context(ControllerThread(folder))
        self.admin = stack.enter_context(AdminClient([self.server.address]))
        self.spaces, self.agents, self.tasks, self.workloads = {}, {}, [], {}

    def build(self, mtu=1500, versions=(4, 6)):
        with Network() as router:
            router.sysctls.write("ipv6/conf/default/accept_dad", "0")
            for path in ("ipv4/ip_forward", "ipv6/conf/all/forwarding"):
                router.sysctls.write(path, "1")
            for host, subnet in SUBNETS.items():
                bridge = router.links.find(f"br{subnet}") or add_bridge(router, f"br{subnet}")
                self.spaces[host] = self._stack.enter_context(NetNamespace.create())
                port = router.links.add_veth(
                    f"to-{host}", "eth0", peer_namespace=self.spaces[host], mtu=mtu
                )
                router.links.change(port.index, up=True, master=bridge.index)
                router.links.change(bridge.index, up=True)
                for version, length in ((4, 24), (6, 64)):
                    router.addresses.add(bridge.index, f"{address(host, version, 1)}/{length}")
                self._connect(host, versions)

    def _connect(self, host, versions):
        with Network(self.spaces[host]) as network:
            network.sysctls.write("ipv6/conf/eth0/accept_dad", "0")
            network.sysctls.write("ipv4/conf/all/rp_filter", "1")
            network.links.change(network.links.get("lo").index, up=True)
            index = network.links.get("eth0").index
            network.links.change(index, up=True)
            for version in versions:
                length, everywhere = (24, "0.0.0.0/0") if version == 4 else (64, "::/0")
                network.addresses.add(index, f"{address(host, version)}/{length}")
                network.routes.replace(Route(everywhere, index, address(host, version, 1)))
            other = network.links.add_veth("eth1", "eth2", mtu=1400)
            network.addresses.add(other.index, "192.168.7.7/24")

    async def start(self, *hosts):
        for host in hosts:
            with self.spaces[host].entered():
                target = Target([self.server.address])
                agent = self.agents[host] = Agent(
                    host, target, state_folder(self._folder / host), DataplaneSettings()
                )
                self.tasks.append(asyncio.create_task(agent.run()))
                # Its dataplane thread stays in the namespace that it starts in.
                await until(lambda agent=agent: agent.dataplane.health.backend)
            space = self.spaces[f"on-{host}"] = self._stack.enter_context(NetNamespace.create())
            spec = WorkloadSpec(id=host, runtime="test", namespace="default", name=f"on-{host}")
            self.workloads[host] = await agent.attacher.attach(space, spec, deadline=60)

    async def stop(self):
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)

    def workload(self, host, version=4):
        return self.workloads[host].claim.addresses[0 if version == 4 else -1]

    def socket(self, where, destination):
        with self.spaces[where].entered():
            made = socket.socket(
                socket.AF_INET6 if ":" in destination else socket.AF_INET, socket.SOCK_DGRAM
            )
        made.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, NEVER_FRAGMENT)
        made.settimeout(0.1)
        return made

    def exchange(self, source, sink, destination, size=1):
        """The sender's address as the receiver saw it, if the packet and its answer arrived."""
        with self.socket(source, destination) as sender, self.socket(sink, destination) as receiver:
            receiver.bind((destination, 0))
            with contextlib.suppress(OSError):
                sender.sendto(bytes(size), receiver.getsockname())
                data, seen = receiver.recvfrom(65536)
                receiver.sendto(data, seen)
                sender.recv(65536)
                return seen[0]
        return None

    async def seen_as(self, *arguments):
        return await until(lambda: self.exchange(*arguments))

    def way_to(self, host, destination):
        with self.spaces[host].entered():
            return subprocess.check_output(["ip", "route", "get", destination], text=True)

    def drops(self, host):
        with self.spaces[host].entered():
            return drop_counts()


@pytest.fixture
async def site(netns, tmp_path):
    with contextlib.ExitStack() as stack:
        site = Site(tmp_path, stack)
        yield site
        await site.stop()


async def test_neighbours_are_routed_the_rest_tunnelled_and_the_outside_masqueraded(site):
    site.build()
    site.admin.apply(pools())
    await site.start("a", "b", "far")
    for version in (4, 6):
        own = site.workload("a", version)
        for host, device in (("b", "eth0"), ("far", OVERLAY_DEVICE)):
            assert await site.seen_as("on-a", f"on-{host}", site.workload(host, version)) == own
            assert f"dev {device} " in site.way_to("a", site.workload(host, version))
        outside = address("stranger", version)
        assert await site.seen_as("on-a", "stranger", outside) == address("a", version)
        assert await site.seen_as("on-a", "b", address("b", version)) == own
        assert await site.seen_as("a", "on-far", site.workload("far", version))
    with Network(site.spaces["a"]) as network:
        assert len([route for route in network.routes.all() if route.blackhole]) == 2


@pytest.mark.parametrize(
    ("uplink", "versions", "mtu"), [(9000, (4, 6), 8950), (1460, (4,), 1410), (1500, (6,), 1430)]
)
async def test_a_full_size_packet_passes_the_tunnel(site, uplink, versions, mtu):
    site.build(uplink, versions)
    await site.start("a", "far")
    assert site.workloads["a"].mtu == mtu
    assert await site.seen_as("on-a", "on-far", site.workload("far"), mtu - 28) == site.workload(
        "a"
    )


async def test_a_host_is_still_itself_to_policy_when_it_speaks_through_the_tunnel(site):
    site.build()
    await site.start("a", "far")
    await site.seen_as("a", "on-far", site.workload("far"))
    spec = {"node": "a", "expectedIPs": [address("a")], "profiles": ["projectcalico-default-allow"]}
    host = manifest("HostEndpoint", "a", spec, labels={"role": "banned"})
    rules = [{"action": "Deny", "source": {"selector": "role == 'banned'"}}, {"action": "Allow"}]
    revision = site.admin.apply(
        texts(host, manifest("GlobalNetworkPolicy", "p", {"ingress": rules}))
    ).revision
    assert await asyncio.to_thread(site.admin.wait, revision, 60) == []
    assert site.exchange("a", "on-far", site.workload("far")) is None
    assert site.drops("far")["policy"] == 1
    assert await site.seen_as("on-a", "on-far", site.workload("far"))


@pytest.mark.parametrize(("mode", "other"), [("Always", "b"), ("CrossSubnet", "far")])
async def test_a_workload_is_never_taken_for_its_host(site, mode, other):
    site.build()
    site.admin.apply(pools(mode))
    await site.start("a", other)
    second = "192.168.9.9"
    with site.spaces[other].entered():
        subprocess.run(f"ip addr add {second} dev lo", shell=True, check=True)

    async def admit(selector):
        rule = {"action": "Allow", "source": {"selector": selector}}
        documents = [
            manifest("GlobalNetworkPolicy", "p", {"selector": "has(host)", "ingress": [rule]})
        ]
        for node in ("a", other):
            own = [address(node), address(node, 6), *[second] * (node == other)]
            spec = {"node": node, "interfaceName": "*", "expectedIPs": own}
            spec["profiles"] = ["projectcalico-default-allow"]
            documents.append(manifest("HostEndpoint", node, spec, labels={"host": "yes"}))
        revision = site.admin.apply(texts(*documents)).revision
        assert await asyncio.to_thread(site.admin.wait, revision, 60) == []

    targets = {address(other): 4, address(other, 6): 6, second: 4}
    await admit("!has(host)")
    for target, version in targets.items():
        assert await site.seen_as("on-a", other, target) == site.workload("a", version)
    await admit("has(host)")
    assert await site.seen_as("a", other, address(other)) == address("a")
    assert [site.exchange("on-a", other, target) for target in targets] == [None] * 3


async def test_vxlan_is_taken_only_from_the_clusters_hosts(site):
    site.build()
    await site.start("a", "far")
    await site.seen_as("on-a", "on-far", site.workload("far"))
    header = struct.pack("!II", 1 << 27, NETWORK_ID << 8)
    for sender, dropped_on in (("stranger", "far"), ("on-a", "a")):
        with site.socket(sender, address("far")) as forger:
            forger.sendto(header + bytes(60), (address("far"), 4789))
        await until(lambda host=dropped_on: site.drops(host)["tunnel"] == 1)


async def test_the_tunnel_is_put_back_follows_its_pool_and_is_cleaned_up(site):
    site.build()
    site.admin.apply(pools("Always"))
    await site.start("a", "b")
    for damage in ("", f"ip link delete {OVERLAY_DEVICE}", f"ip link set {OVERLAY_DEVICE} down"):
        with site.spaces["a"].entered():
            subprocess.run(damage, shell=True, check=True)
        await until(lambda: OVERLAY_DEVICE in site.way_to("a", site.workload("b")))
        await site.seen_as("on-a", "on-b", site.workload("b"))
    site.admin.apply(pools("Never"))
    with Network(site.spaces["b"]) as network:
        await until(lambda: network.links.find(OVERLAY_DEVICE) is None)
    await site.seen_as("on-a", "on-b", site.workload("b"))
    site.admin.apply(pools("Always"))
    await until(lambda: OVERLAY_DEVICE in site.way_to("a", site.workload("b")))
    await site.stop()
    with site.spaces["a"].entered(), Network() as network:
        remove_everything(("cali",))
        assert network.links.find(OVERLAY_DEVICE) is None
        left = (*network.routes.all(), *network.route_rules.all())
        assert [each for each in left if each.protocol == RIPSTOP] == []
