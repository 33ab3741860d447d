"""One host with a stand-in for the tunnel, and a neighbour that plays the other host."""

import socket
from dataclasses import replace

from ripstop.host.failsafes import Failsafe
from ripstop.messages.dataplane_pb2 import ToDataplane
from tests.support.host import TIMEOUT
from tests.support.wireguard import StandIn, member

KEY = bytes(range(32))
STRANGER = "192.0.2.9"
CONTROLLER = 7000


class Site:
    """`far` is the other host, `remote` a workload of its, and `local` one of this host's."""

    def __init__(self, host, monkeypatch):
        self.host, self.here, self.far = host, host.itself, host.outside
        self.remote = replace(self.far, v4="10.0.0.70", v6="fd00::70")
        self.stranger = replace(self.far, v4=STRANGER)
        self.local = host.plumb("local", 5)
        self.device = StandIn(monkeypatch, self.far)
        self.far.run(
            "ip -batch - <<EOF\nlink set lo up\n"
            f"address add {self.remote.v4} dev lo\naddress add {self.remote.v6} dev lo\n"
            f"address add {STRANGER} dev eth0\nEOF"
        )

    def start(self, *messages, mode="Never", **settings):
        share = [self.local.update(), member("here", self.here.v4, self.here.v6)]
        share += [member("far", self.far.v4, self.far.v6, keys={1: KEY})]
        far = {"hostname": "far", "ipv4_addr": self.far.v4, "ipv6_addr": self.far.v6}
        share.append(ToDataplane(host_update=far))
        for pool, own, other in (
            ("10.0.0.0/24", "10.0.0.0/26", "10.0.0.64/26"),
            ("fd00::/120", "fd00::/122", "fd00::40/122"),
        ):
            share += (
                ToDataplane(pool_update={"id": pool, "pool": {"cidr": pool, "vxlan_mode": mode}}),
                ToDataplane(route_update={"dst": own, "dst_node_name": "here"}),
                ToDataplane(route_update={"dst": other, "dst_node_name": "far"}),
            )
        links = (Failsafe("tcp", CONTROLLER, self.far.v4),)
        settings |= {"addresses": (self.here.v4, self.here.v6), "controller_links": links}
        return self.host.start(*share, *messages, node="here", **settings)

    def far_sends_by(self, interface):
        lines = (
            f"route replace {end.address(version)} dev {interface}"
            + f" via {self.here.address(version)}" * (interface == "eth0" and end is self.local)
            for end in (self.here, self.local)
            for version in (4, 6)
        )
        self.far.run("ip -batch - <<EOF\n" + "\n".join(lines) + "\nEOF")

    def pairs(self):
        near, far = (self.here, self.local), (self.far, self.remote)
        return [(a, b, version) for a in near for b in far for version in (4, 6)]

    def arrives_by(self, interface, source, destination, version, seconds=TIMEOUT):
        with destination.udp(destination.address(version), 80) as server:
            server.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface.encode())
            server.settimeout(seconds)
            with source.udp(source.address(version)) as client:
                try:
                    client.sendto(b"secret", server.getsockname())
                    return server.recv(100) == b"secret"
                except OSError:
                    return False

    def connects(self, source, destination, port, source_port=0, seconds=TIMEOUT):
        with destination.namespace.entered():
            server = socket.create_server((destination.v4, port))
        with server, source.namespace.entered():
            try:
                socket.create_connection(
                    (destination.v4, port), seconds, (source.v4, source_port)
                ).close()
            except OSError:
                return False
        return True
