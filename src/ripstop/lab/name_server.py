"""The lab's own DNS server, which gives each domain an address of its own in `outside`."""

import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address
from socketserver import BaseRequestHandler, UDPServer
from typing import Any

import dns.exception
import dns.message
import dns.rrset
from dns.rdatatype import RdataType

from ripstop.lab import LabError
from ripstop.lab.addressing import NAME_SERVER
from ripstop.lab.probes import NetnsAddress
from ripstop.lab.topology import Topology
from ripstop.policy.network import Address
from ripstop.rules.dns import DNS_PORT, RESOLVER

_TTL = 3600
_TIMEOUT, _TRIES = 10.0, 3
_TYPES = {4: RdataType.A, 6: RdataType.AAAA}


class NameServer(UDPServer):
    def __init__(self, topology: Topology, domains: Mapping[tuple[str, int], Address]) -> None:
        self._records = {
            (f"{_example(domain)}.", _TYPES[version]): str(address)
            for (domain, version), address in domains.items()
        }
        with topology.locate(IPv4Address(NAME_SERVER)).namespace.entered():
            super().__init__((NAME_SERVER, DNS_PORT), BaseRequestHandler)
        threading.Thread(target=self.serve_forever, name="name server", daemon=True).start()

    def finish_request(self, request: Any, client_address: Any) -> None:
        with suppress(OSError, ValueError, dns.exception.DNSException):
            self.socket.sendto(self._answer(dns.message.from_wire(request[0])), client_address)

    def _answer(self, query: dns.message.Message) -> bytes:
        answer = dns.message.make_response(query, recursion_available=True)
        (asked,) = query.question
        if address := self._records.get((asked.name.to_text().lower(), asked.rdtype)):
            answer.answer.append(dns.rrset.from_text(asked.name, _TTL, "IN", asked.rdtype, address))
        return answer.to_wire()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


def look_up(asker: NetnsAddress, domain: str, ip_version: int, *, is_host: bool) -> None:
    """As a program would before it connects. A failure must not pass for a policy's deny."""
    query = dns.message.make_query(_example(domain), _TYPES[ip_version]).to_wire()
    with asker.namespace.entered():
        client = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    with client:
        client.settimeout(_TIMEOUT)
        for _ in range(_TRIES):
            with suppress(OSError):
                client.sendto(query, (NAME_SERVER if is_host else RESOLVER[4], DNS_PORT))
                if dns.message.from_wire(client.recv(4096)).answer:
                    return
    raise LabError(f"{asker.address} could not look up {domain}")


def _example(domain: str) -> str:
    return domain.replace("*", "any-name")
