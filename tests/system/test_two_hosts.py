"""A real controller and two real agents: what happens on one host, as the other sees it."""

import os
import select
import shlex
import socket
import subprocess
import sys
import time

import pytest

from ripstop.kernel.netns import NetNamespace
from ripstop.kernel.network import Network
from tests.support.controller import eventually
from tests.support.host import SILENCE, TIMEOUT, Flow, Peer, delivered, dropped, passes
from tests.support.rebooting import Rebooting, allowing, stop

pytestmark = pytest.mark.heavy

SAY_ADDRESS = """
import socket
with socket.socket(type=socket.SOCK_DGRAM) as s:
    s.connect(("192.0.2.2", 9))
    print(s.getsockname()[0], flush=True)
input()
"""


class TwoHosts(Rebooting):
    def start_cluster(self, *policies):
        self.hosts = {"near": self.itself, "far": self.outside}
        self.outside.run("ip link set lo up")
        self.controller, self.address = self.start_controller("cluster")
        for policy in policies:
            self.ask("apply -f -", stdin=policy)
        for name, host in self.hosts.items():
            line = f"agent --controller {self.address} --name {name} --address {host.v4}"
            line += f" --data {self.folder}/{name} --socket {self.folder}/{name}.sock"
            with host.namespace.entered():
                self.start(line, RIPSTOP_CONFIG=os.devnull, STATE_DIRECTORY="")

    def ask(self, line, **options):
        return self.admin(line, self.address, **options)

    def settle(self):
        """A write that changes nothing is no revision, and waits for the newest."""
        self.ask("apply -f - --wait", stdin=allowing(9, selector="app == 'none'", name="none"))

    def workload(self, host, app, options=""):
        """It ends with its `process`'s input."""
        script = shlex.join([sys.executable, "-c", SAY_ADDRESS])
        line = f"run --socket {self.folder}/{host}.sock --name {app} -l app={app} {options}"
        with self.hosts[host].namespace.entered():
            process = self.spawn(
                f"{line} -- {script}", stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        address = process.stdout.readline().strip()
        assert address
        peer = Peer(NetNamespace(f"/proc/{process.pid}/ns/net"), address, "")
        self.enter_context(peer.namespace)
        peer.process = process
        return peer

    def end(self, workload):
        def is_listed():
            return workload.v4 in self.ask("get workloadendpoints").split()

        assert is_listed()
        workload.process.communicate("\n", timeout=60)
        eventually(lambda: not is_listed())


@pytest.fixture
def site(netns):
    with TwoHosts() as made:
        yield made


def connection(site, source, address, host):
    """From that address to the host's IPv4 address: the client's end and the server's."""
    with host.namespace.entered():
        server = site.enter_context(socket.create_server((host.v4, 0)))
    with source.namespace.entered():
        client = socket.create_connection(server.getsockname(), TIMEOUT, (address, 0))
    return site.enter_context(client), site.enter_context(server.accept()[0])


def carries(sender, receiver, seconds):
    sender.send(b"x")
    return bool(select.select([receiver], [], [], seconds)[0] and receiver.recv(100))


def test_a_ban_cuts_open_connections_on_both_hosts(site):
    visitor = Peer(site.enter_context(NetNamespace.create()), "203.0.113.9", "")
    bystander, hosts = "203.0.113.10", (site.itself, site.outside)
    visitor.run(f"ip link set lo up; ip address add {visitor.v4} dev lo")
    visitor.run(f"ip address add {bystander} dev lo")
    for number, host in enumerate(hosts):
        with host.namespace.entered(), Network() as network:
            network.links.add_veth("eth1", f"to{number}", peer_namespace=visitor.namespace)
        host.run("ip link set eth1 up; ip route add 203.0.113.0/24 dev eth1")
        visitor.run(f"ip link set to{number} up; ip route add {host.v4} dev to{number}")
    site.start_cluster()
    site.settle()
    banned = [connection(site, visitor, visitor.v4, host) for host in hosts]
    spared = [connection(site, visitor, bystander, host) for host in hosts]
    assert all(carries(*ends, TIMEOUT) for ends in banned + spared)

    began = time.monotonic()
    site.ask(f"ban {visitor.v4} --wait")
    print(f"both hosts enforced the ban after {time.monotonic() - began:.3f} s")
    assert not any(carries(*ends, 0.2) for ends in banned)
    assert all(carries(*ends, TIMEOUT) and carries(*ends[::-1], TIMEOUT) for ends in spared)


def test_the_next_holder_of_an_address_inherits_no_flow_on_another_host(site):
    site.start_cluster(allowing(9, selector="app == 'client'", name="client"))
    client, old = site.workload("far", "client"), site.workload("near", "former")
    site.settle()
    with Flow(client, old) as flow:
        asker = flow.client.getsockname()
        site.end(old)
        new = site.workload("near", "heir", f"--ip {old.v4}")
        site.settle()
        assert new.v4 == old.v4 and passes(new, client, 9)
        with new.udp(*flow.server.getsockname()) as heir:
            assert not delivered(heir, asker, flow.client, 10 * SILENCE)


def test_a_workload_that_starts_without_the_controller_is_reached_from_another_host(site):
    only_clients = {"source": {"selector": "app == 'client'"}}
    only_db = {"source": {"selector": "app == 'db'"}}
    site.start_cluster(
        allowing(8080, selector="app == 'db'", name="db", **only_clients),
        allowing(8080, selector="app == 'client'", name="client", **only_db),
    )
    client, before = site.workload("far", "client"), site.workload("near", "db")
    site.end(before)
    site.settle()
    stop(site.controller)
    db = site.workload("near", "db")
    assert db.v4 == before.v4
    assert passes(client, db, 8080) and passes(db, client, 8080)
    assert dropped(client, db, 8081) and dropped(site.outside, db, 8080)
