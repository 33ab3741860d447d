"""Noticing that something else changed our tables, without reading them.

The kernel numbers all transactions of a namespace and announces them. Reading everything whenever
the number moves would be costly beside a busy neighbour such as kube-proxy, so the announcements
say whose tables were touched; a transaction that went unannounced counts as a disturbance.
"""

import errno
import socket
from collections.abc import Callable

from ripstop.kernel.firewall.nftables.session import IN_TABLE
from ripstop.kernel.netlink import channel, codec
from ripstop.rules.render import uapi as nf

_BUFFER = 4 << 20


class Watch:
    """One for both families, so that neither takes the other's writes for another program's."""

    def __init__(self, ours: bytes = IN_TABLE) -> None:
        """`ours` is found in the announcements that concern us."""
        self._ours = ours
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, channel.NETLINK_NETFILTER)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER)
        self._socket.bind((0, 0))
        self._accounted_for = 0
        self._disturbances = 0

    def fileno(self) -> int:
        return self._socket.fileno()

    def disturbances(self, generation: Callable[[], int]) -> int:
        """A number that changes when our tables may have been changed by another."""
        self._membership(channel.NETLINK_ADD_MEMBERSHIP)
        now = generation()
        self._listen()
        self._account(now, explained=0)
        return self._disturbances

    def ignoring(self, write: Callable[[], int], generation: Callable[[], int]) -> int:
        """`write` returns how many transactions it made. Announcing them would double its cost."""
        self._listen()
        self._membership(channel.NETLINK_DROP_MEMBERSHIP)
        transactions = write()
        self._membership(channel.NETLINK_ADD_MEMBERSHIP)
        self._account(generation(), explained=transactions)
        return transactions

    def _membership(self, option: int) -> None:
        self._socket.setsockopt(channel.SOL_NETLINK, option, nf.NFNLGRP_NFTABLES)

    def _account(self, generation: int, explained: int) -> None:
        self._disturbances += generation > self._accounted_for + explained
        self._accounted_for = max(generation, self._accounted_for)

    def _listen(self) -> None:
        while True:
            try:
                data = self._socket.recv(1 << 16, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                self._disturbances += 1
                continue
            for message in codec.decode_messages(data):
                if message.type & 0xFF == nf.NFT_MSG_NEWGEN:
                    found = codec.decode_attributes(message.body, codec.NFGENMSG.size)
                    self._account(int.from_bytes(found[nf.NFTA_GEN_ID]), explained=1)
                else:
                    self._disturbances += self._ours in message.body

    def close(self) -> None:
        self._socket.close()
