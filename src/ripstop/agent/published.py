"""Moves UDP flows along when a published port comes, goes or leads elsewhere.

The firewall translates published ports, but only a flow's first packet meets those rules, and a
steady UDP sender never has another. So its conntrack entry has to go.
"""

import socket
from functools import partial
from typing import NamedTuple

from ripstop.agent.callbacks import Callbacks
from ripstop.agent.manager import Manager
from ripstop.host.addresses import unpack
from ripstop.host.workloads import Workload
from ripstop.kernel.conntrack_entry import Connection
from ripstop.kernel.reconciler import Reconciler


class _Mapping(NamedTuple):
    host_port: int
    address: str
    port: int


def _udp_mappings(workload: Workload | None) -> set[tuple[bytes, _Mapping]]:
    """Each with the host address that it is limited to."""
    if workload is None or not workload.active:
        return set()
    return {
        (published.host_address, _Mapping(published.host_port, unpack(address), published.port))
        for published in workload.published
        if published.protocol == socket.IPPROTO_UDP
        for address in workload.addresses
    }


def _is_misdirected(own_addresses: set[str], mappings: set[_Mapping], found: Connection) -> bool:
    original, reply = found
    return (
        original.protocol == socket.IPPROTO_UDP
        and original.destination in own_addresses
        and _Mapping(original.destination_port, reply.source, reply.source_port) not in mappings
    )


class PublishedPortManager(Manager):
    def __init__(self, kernel: Reconciler, callbacks: Callbacks) -> None:
        self._kernel = kernel
        self._mappings: dict[str, set[_Mapping]] = {}
        self._changed_ports: set[int] = set()
        callbacks.workload.subscribe(self._on_workload)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        before, after = _udp_mappings(old), _udp_mappings(new)
        self._changed_ports.update(mapping.host_port for _, mapping in before ^ after)
        if old:
            self._mappings.pop(old.interface, None)
        if new and after:
            self._mappings[new.interface] = {mapping for _, mapping in after}

    def complete_deferred_work(self) -> None:
        if not self._changed_ports:
            return
        own_addresses = {address.ip for address in self._kernel.network.addresses.all()}
        mappings = set[_Mapping]().union(*self._mappings.values())
        for port in self._changed_ports:
            self._kernel.revoked.add_port(port, partial(_is_misdirected, own_addresses, mappings))
        self._changed_ports.clear()
