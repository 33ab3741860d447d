"""A Service as kube-proxy makes it, and a connection through it."""

import socket
from contextlib import ExitStack

from tests.support.host import TIMEOUT, run

SERVICE = {4: "203.0.113.80", 6: "2001:db8:80::80"}


def translate(version, destination, port):
    """As kube-proxy does, with a random source port: a lost entry does not come back the same."""
    ip = "ip" if version == 4 else "ip6"
    rule = f"{ip} daddr {SERVICE[version]} th dport {port} dnat to {destination.address(version)}"
    run(f"""ip route replace {SERVICE[version]} dev eth0; nft -f - <<EOF
    table {ip} proxy{port} {{
        chain in {{ type nat hook prerouting priority -90; meta l4proto {{ tcp, udp }} {rule}; }}
        chain own {{ type nat hook output priority -90; meta l4proto {{ tcp, udp }} {rule}; }}
        chain out {{
            type nat hook postrouting priority 90;
            meta l4proto {{ tcp, udp }} th dport {port} masquerade fully-random
        }}
    }}\nEOF""")


class Stream(ExitStack):
    def __init__(self, source, destination, port, version=4, to=None):
        super().__init__()
        family, address = socket.AF_INET if version == 4 else socket.AF_INET6, destination.address
        with destination.namespace.entered():
            listener = socket.create_server((address(version), port), family=family)
        with listener, source.namespace.entered():
            target, own = (to or address(version), port), (source.address(version), 0)
            self.client = self.enter_context(socket.create_connection(target, TIMEOUT, own))
            self.server = self.enter_context(listener.accept()[0])
        self.server.settimeout(TIMEOUT)

    def flows(self):
        for sender, receiver in (self.server, self.client), (self.client, self.server):
            sender.sendall(b"x")
            assert receiver.recv(1) == b"x"
        return True
