"""One host in the test's namespace, with workloads and an outside neighbour, and real packets."""

import itertools
import select
import socket
import subprocess
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass

from ripstop.agent.engine import Engine
from ripstop.host.settings import DataplaneSettings
from ripstop.host.updates import decode
from ripstop.kernel.neighbours import Neighbour
from ripstop.kernel.netns import NetNamespace
from ripstop.kernel.network import Network
from ripstop.kernel.routes import RIPSTOP, Route
from ripstop.kernel.veth import create_veth
from tests.support import updates

# Every neighbour entry is permanent, so a packet arrives within the call that sends it.
TIMEOUT, SILENCE = 20, 0.03

_source_ports = itertools.cycle(range(10000, 30000))


def run(command):
    return subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


@dataclass
class Peer:
    namespace: NetNamespace
    v4: str
    v6: str
    name: str = ""
    interface: str = ""
    mac: str = ""

    def address(self, version):
        return self.v4 if version == 4 else self.v6

    def update(self, **fields):
        fields = {"mac": self.mac} | fields
        return updates.workload(self.name, self.interface, [self.v4, self.v6], **fields)

    def udp(self, address, port=None):
        """A socket here. The address may be anybody's."""
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        with self.namespace.entered():
            made = socket.socket(family, socket.SOCK_DGRAM)
        made.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
        # A child that the agent is starting may hold the last probe's socket until its exec.
        made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        made.bind((address, port or next(_source_ports)))
        return made

    def run(self, command):
        with self.namespace.entered():
            return run(command)


def delivered(client, target, server, seconds):
    """Send one datagram, and say whom the server saw it come from, or None."""
    with suppress(OSError):  # The sender's own firewall refuses with an error.
        client.sendto(b"probe", target)
    return server.recvfrom(100)[1][:2] if select.select([server], [], [], seconds)[0] else None


def _probe(seconds, source, destination, port=80, *, version=4, to=None, spoof=None):
    address = destination.address(version)
    sender = spoof or source.address(version)
    with destination.udp(address, port) as server, source.udp(sender) as client:
        return delivered(client, to or (address, port), server, seconds) is not None


def passes(*ends, **options):
    """A new UDP flow gets through. `to` aims it elsewhere than where it is to arrive."""
    return _probe(TIMEOUT, *ends, **options)


def dropped(*ends, **options):
    return not _probe(SILENCE, *ends, **options)


class Flow:
    """A UDP flow that has been answered, so that conntrack holds it as established."""

    def __init__(self, source, destination, port=7000, version=4):
        self.client = source.udp(source.address(version))
        self.server = destination.udp(destination.address(version), port)
        assert self.flows()
        assert delivered(self.server, self.client.getsockname(), self.client, TIMEOUT)

    def flows(self):
        return delivered(self.client, self.server.getsockname(), self.server, TIMEOUT)

    def is_cut(self):
        return not delivered(self.client, self.server.getsockname(), self.server, SILENCE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.server.close()


class Host(ExitStack):
    """`eth0` leads to `outside`. `itself` is the host as one end of a probe."""

    def __init__(self, backend="nftables"):
        super().__init__()
        self.backend = backend
        self.net = self.enter_context(Network())
        self.itself = Peer(self.enter_context(NetNamespace()), "192.0.2.1", "2001:db8::1")
        self.outside = self.add_uplink("eth0", self.itself, "192.0.2.2", "2001:db8::2")
        self.engine = None
        self.statuses = {}
        self.reports = []
        self.callback(self.stop)

    def add_uplink(self, name, near, far_v4, far_v6):
        far = Peer(self.enter_context(NetNamespace.create()), far_v4, far_v6)
        link = self.net.links.add_veth(name, "eth0", peer_namespace=far.namespace)
        with Network(far.namespace) as there:
            far_link = there.links.get("eth0")
            for net, mine, me, theirs, them in (
                (self.net, link, near, far_link, far),
                (there, far_link, far, link, near),
            ):
                net.sysctls.write(f"ipv6/conf/{mine.name}/accept_dad", "0")
                net.links.change(mine.index, up=True)
                for version, length in (4, 24), (6, 64):
                    net.addresses.add(mine.index, f"{me.address(version)}/{length}")
                    net.neighbours.replace(Neighbour(mine.index, them.address(version), theirs.mac))
            there.routes.replace(Route("0.0.0.0/0", gateway=near.v4))
            there.routes.replace(Route("::/0", gateway=near.v6))
            wait_for(lambda: there.links.get("eth0").up and self.net.links.get(name).up)
        return far

    def plumb(self, name, number, interface=None):
        """A workload's namespace, with the addresses 10.0.0.NUMBER and fd00::NUMBER."""
        namespace = self.enter_context(NetNamespace.create())
        peer = Peer(
            namespace, f"10.0.0.{number}", f"fd00::{number}", name, interface or f"cali{name}"
        )
        peer.mac = create_veth(self.net, namespace, peer.interface, [peer.v4, peer.v6]).peer.mac
        return peer

    def start(self, *messages, in_sync=True, **settings):
        """Start the agent, or restart it, and give it these as the whole picture."""
        self.stop()
        self.statuses.clear()
        self.engine = Engine(DataplaneSettings(self.backend, **settings))
        self.engine.turn()
        return self.send(updates.OPEN_PROFILE, *messages, *[updates.IN_SYNC] * in_sync)

    def stop(self):
        if self.engine:
            with closing(self.engine):
                self.engine = None

    def send(self, *messages, check=False):
        prefixes = self.engine.kernel.rules.settings.interface_prefixes
        turn = self.engine.turn(decode(messages, prefixes), check=check)
        for endpoint, status in turn.statuses.items():
            name = endpoint if isinstance(endpoint, str) else endpoint.workload
            self.reports.append((name, status and status.status))
            if status:
                self.statuses[name] = status
            else:
                del self.statuses[name]
        return turn

    def notice(self, name, status):
        """Turn the loop until the kernel's news has brought an endpoint to this status."""
        wait_for(lambda: self.send() and self.statuses[name].status == status)

    def routes(self):
        names = {link.index: link.name for link in self.net.links.all()}
        ours = (route for route in self.net.routes.all() if route.protocol == RIPSTOP)
        return {route.destination.partition("/")[0]: names[route.index] for route in ours}

    def neighbours(self):
        return {each.ip: each.mac for each in self.net.neighbours.all() if each.protocol == RIPSTOP}
