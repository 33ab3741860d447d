"""A real DNS server in a namespace, and a client for it."""

import signal
import socket
import time
from contextlib import suppress

import dns.message
import dns.query
from dns.rdatatype import RdataType

from ripstop.lab.daemon import Daemon

TIMEOUT = 30


def client_socket(namespace, server, kind=socket.SOCK_DGRAM):
    with namespace.entered():
        return socket.socket(socket.AF_INET6 if ":" in server else socket.AF_INET, kind)


def ask(namespace, server, name, version=4, *, tcp=False, seconds=TIMEOUT, **options):
    query = dns.message.make_query(name, "A" if version == 4 else "AAAA", **options)
    kind = socket.SOCK_STREAM if tcp else socket.SOCK_DGRAM
    with client_socket(namespace, server, kind) as client:
        client.settimeout(seconds)
        client.connect((server, 53))
        client.setblocking(False)
        return (dns.query.tcp if tcp else dns.query.udp)(query, server, seconds, sock=client)


def addresses(answer):
    sets = (each for each in answer.answer if each.rdtype in (RdataType.A, RdataType.AAAA))
    return sorted(record.address for records in sets for record in records)


class Dnsmasq:
    """Knows only what is under `example`, with a TTL of 1 s unless an option gives another."""

    def __init__(self, program, namespace, listen, folder, *options):
        self._namespace, self._address = namespace, listen[0]
        self._hosts = folder / f"hosts-{self._address}"
        self._edition = 0
        command = [
            *(program, "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"),
            *("--local=/example/", "--local-ttl=1", "--edns-packet-max=4096", "--bind-interfaces"),
            *(f"--listen-address={address}" for address in listen),
            *(f"--addn-hosts={self._hosts}", *options),
        ]
        self.daemon = Daemon("dnsmasq", command, namespace, self._hosts.with_name("dnsmasq.log"))

    def publish(self, names):
        """Replaces all names; each has a list of addresses. Returns once they are served."""
        self._edition += 1
        marker = f"edition-{self._edition}.example"
        names = {**names, marker: ["192.0.2.255"]}
        self._hosts.write_text("".join(f"{a} {name}\n" for name in names for a in names[name]))
        if self.daemon.process:
            self.daemon.process.send_signal(signal.SIGHUP)
        else:
            self.daemon.start()
        deadline = time.monotonic() + TIMEOUT
        while time.monotonic() < deadline:
            self.daemon.check()
            with suppress(ConnectionError):
                if addresses(ask(self._namespace, self._address, marker)):
                    return
            time.sleep(0.002)
        raise TimeoutError(self.daemon.log_tail())

    def __enter__(self):
        self.publish({})
        return self

    def __exit__(self, *_):
        self.daemon.kill()
