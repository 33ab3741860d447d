"""Tells conntrack which end is the client, in TCP connections whose start it did not see."""

from ripstop.host.packets import FIRST_EPHEMERAL_PORT
from ripstop.kernel.conntrack import Conntrack
from ripstop.kernel.conntrack_entry import Tuple
from ripstop.kernel.listeners import connections, listening


def track_open_connections(conntrack: Conntrack, reversed_bit: int) -> None:
    """Those of the calling thread's network namespace."""
    servers = {
        (None if each.address.is_unspecified else each.address, each.port) for each in listening()
    }
    for each in connections(port=0):  # to any port
        if each.address == each.peer:
            continue
        own = Tuple(each.protocol, str(each.address), each.port, str(each.peer), each.peer_port)
        is_server = (each.address, each.port) in servers or (None, each.port) in servers
        # A server may have stopped listening.
        is_server |= each.port < FIRST_EPHEMERAL_PORT <= each.peer_port
        conntrack.track(own.inverse if is_server else own, reversed_bit)
