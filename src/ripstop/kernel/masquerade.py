"""Keeps masqueraded connections open while their route moves to another interface.

Masquerading ties a connection to the interface of its first packet, and the kernel forgets the
connection when a packet leaves by another. The tie can be neither read nor changed. But a copy of
the entry has the same translation and no tie, so each entry that may have one is replaced by a
copy. Meanwhile its packets are dropped, since one that found no entry would get a reset.
"""

import logging
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from ripstop.host.addresses import Cidr, Networks, pack
from ripstop.host.packets import PORT_PROTOCOLS, TCP
from ripstop.kernel.addresses import Addresses
from ripstop.kernel.conntrack import Conntrack
from ripstop.kernel.conntrack_entry import Connection
from ripstop.kernel.firewall.nftables.pause import Pause

log = logging.getLogger(__name__)

_PAUSED_AT_ONCE = 256


@contextmanager
def keeping_connections(
    conntrack: Conntrack, addresses: Addresses, destinations: Collection[Cidr]
) -> Iterator[None]:
    """Move the routes to these destinations inside. A failure is only logged: they must move."""
    with ExitStack() as stack:
        last_steps = []
        for family in sorted({net.family for net in destinations}):
            nets = [net for net in destinations if net.family == family]
            with _logging_failure():
                pause = stack.enter_context(Pause(family))
                own = {each.ip for each in addresses.all()}
                find = partial(_maybe_masqueraded, conntrack, own, Networks(nets))
                _replace(conntrack, pause, list(first := find()))
                last_steps.append((pause, nets, find, first))
        # Most are done by now, so new connections wait only briefly.
        for pause, nets, find, first in last_steps:
            with _logging_failure():
                pause.new_connections(nets)
                _replace(conntrack, pause, list(find() - first))
        yield


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        log.warning("masqueraded connections to the other hosts may end: %s", error)


def _maybe_masqueraded(conntrack: Conntrack, own: set[str], far: Networks) -> set[Connection]:
    """A rule for a whole interface masquerades the host's own connections too, to no effect.

    Those matter in TCP, where the other end may be the next to speak.
    """
    return {
        each
        for each in conntrack.open_connections(list(map(pack, own)))
        if each.reply.destination in own
        and pack(each.reply.source) in far
        and each.reply.protocol in PORT_PROTOCOLS.values()
        and (each.reply.protocol == TCP or each.reply != each.original.inverse)
    }


def _replace(conntrack: Conntrack, pause: Pause, connections: list[Connection]) -> None:
    errors = []
    for start in range(0, len(connections), _PAUSED_AT_ONCE):
        with pause.connections(some := connections[start : start + _PAUSED_AT_ONCE]):
            for each in some:
                try:
                    conntrack.replace_with_copy(each.original)
                except OSError as error:
                    errors.append(error)
    if errors:
        log.warning("%d connections to the other hosts may end: %s", len(errors), errors[0])
