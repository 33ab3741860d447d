"""One host whose real dataplane loop runs, with dnsmasq and a small internet outside."""

import asyncio
import os
import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pytest

from ripstop.agent.dataplane import Dataplane
from ripstop.agent.names.sockets import end_leftover_resolver
from ripstop.host.settings import DataplaneSettings
from ripstop.messages import dataplane_pb2 as pb
from ripstop.messages.names import DOMAIN
from ripstop.rules.dns import RESOLVER
from tests.support import updates
from tests.support.dnsmasq import Dnsmasq, addresses, ask
from tests.support.host import Host, dropped, passes
from tests.support.peers import program
from tests.support.processes import descendants

SERVERS = {4: "192.0.2.2", 6: "2001:db8::2"}
INTERNET = "198.18.0.0/15", "2001:db8:99::/64"
OPTIONS = (
    "--cname=www.example,edge.example",
    "--cname=edge.example,cdn.example",
    "--host-record=lasting.example,198.18.9.9,2001:db8:99::9:9,3600",
    "--synth-domain=any.example,198.18.0.0/15",
)
NAMES = {"api.example": 1, "a.b.wild.example": 2, "wild.example": 3, "other.example": 4}
NAMES |= {"cdn.example": 5}
LASTING = {4: "198.18.9.9", 6: "2001:db8:99::9:9"}
MANY = range(1000, 1110)


def far(number, version):
    return f"198.18.{number >> 8}.{number & 255}" if version == 4 else f"2001:db8:99::{number:x}"


def zone(**more):
    names = {name: [far(number, 4), far(number, 6)] for name, number in NAMES.items()}
    names["many.example"] = [far(number, version) for number in MANY for version in (4, 6)]
    return names | {f"{name}.example": found for name, found in more.items()}


def domains(*names, members=()):
    return updates.ip_set("domains", [*(DOMAIN + name for name in names), *members])


def egress(*first):
    """Port 80 of the set `domains`, and whatever comes `first`."""
    rules = [*first, updates.rule(udp=80, dst_ip_set_ids=["domains"])]
    return updates.policy("out", outbound=rules)


def limited(peer, namespace="shop"):
    """A workload under `egress` that takes nothing in. With no namespace it is like a pod."""
    tiers = [updates.tier(egress=["out"])]
    return peer.update(tiers=tiers, profile_ids=[], names_namespace=namespace)


def pool(net):
    return pb.ToDataplane(pool_update={"id": net, "pool": {"cidr": net, "masquerade": True}})


class NameHost(Host):
    def __init__(self, backend, folder):
        self._thread = None
        super().__init__(backend)
        self.callback(end_leftover_resolver)
        self.callback(self.stop)
        self.folder = folder
        self.outside.run("ip link set lo up")
        for net, gateway in zip(INTERNET, SERVERS.values(), strict=True):
            self.outside.run(f"ip route add local {net} dev lo")
            self.itself.run(f"ip route add {net} via {gateway}")
        self.server = self.dnsmasq(self.outside, SERVERS.values())

    def dnsmasq(self, peer, listen, *options):
        arguments = peer.namespace, [*listen], self.folder, *OPTIONS, *options
        server = self.enter_context(Dnsmasq(program("dnsmasq"), *arguments))
        server.publish(zone())
        return server

    def start(self, *messages, **settings):
        self.stop()
        settings = {"dns_upstreams": tuple(SERVERS.values()), **settings}
        self.dataplane = Dataplane(DataplaneSettings(self.backend, **settings))
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self.dataplane.run())
        self._thread = threading.Thread(target=self._run)
        self._thread.start()
        self.send(updates.OPEN_PROFILE, *messages, updates.IN_SYNC)

    def _run(self):
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)

    def stop(self):
        if self._thread:
            self._loop.call_soon_threadsafe(self._task.cancel)
            self._thread.join()
            self._loop.close()
            self._thread = None

    def send(self, *messages):
        async def submit():
            await self.dataplane.submit(messages)

        asyncio.run_coroutine_threadsafe(submit(), self._loop).result(60)

    def resolver_pid(self):
        """None unless it runs."""
        for pid in descendants(os.getpid()):
            with suppress(OSError):
                if b"names.resolver" in Path(f"/proc/{pid}/cmdline").read_bytes():
                    return pid
        return None

    def look_up(self, peer, name, version=4, server=None, **options):
        return addresses(ask(peer.namespace, server or RESOLVER[version], name, version, **options))

    def is_open(self, peer, address, port=80):
        return self._probe(passes, peer, address, port)

    def is_closed(self, peer, address, port=80):
        return self._probe(dropped, peer, address, port)

    def _probe(self, test, peer, address, port):
        there = replace(self.outside, v4=address, v6=address)
        return test(peer, there, port, version=6 if ":" in address else 4)

    @contextmanager
    def faulty_server(self, address, respond):
        """Outside, on UDP. `respond` gives the datagrams with which to answer a query."""
        with self.outside.udp(address, 53) as server:

            def serve():
                with suppress(OSError):
                    while (received := server.recvfrom(4096))[1]:
                        for answer in respond(received[0]):
                            server.sendto(answer, received[1])

            thread = threading.Thread(target=serve)
            thread.start()
            try:
                yield
            finally:
                with suppress(OSError):
                    server.shutdown(socket.SHUT_RDWR)
                thread.join()


@pytest.fixture
def host(netns, tmp_path):
    with NameHost("nftables", tmp_path) as made:
        yield made


@pytest.fixture(params=["nftables", "iptables"])
def any_host(netns, tmp_path, request):
    with NameHost(request.param, tmp_path) as made:
        yield made
