"""nftables over netlink: transactions, and listings."""

import errno
import logging
import socket
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from ripstop.kernel.netlink import channel, codec
from ripstop.kernel.netlink.channel import NETLINK_NETFILTER, Channel
from ripstop.kernel.netlink.codec import NFGENMSG, NLM_F_APPEND, NLM_F_CREATE, NLM_F_REQUEST
from ripstop.rules.render import uapi as nf
from ripstop.rules.render.nft_syntax import TABLE

IN_TABLE = codec.text(nf.NFTA_TABLE_NAME, TABLE)
"""Every kind of message names its table by an attribute of this number."""
_SUBSYSTEM = nf.NFNL_SUBSYS_NFTABLES << 8
_SEND_BUFFER = 2 << 20
"""Bounds a transaction. Each costs a walk of all chains, and a large one much memory."""
_MAX_QUOTED = 500
_BEGIN, _END = (
    codec.encode_message(
        kind, NLM_F_REQUEST, 0, NFGENMSG.pack(nf.NFPROTO_UNSPEC, nf.NFNL_SUBSYS_NFTABLES)
    )
    for kind in (nf.NFNL_MSG_BATCH_BEGIN, nf.NFNL_MSG_BATCH_END)
)

# By what nft calls each command: its message, its flags, and the attribute that names its object.
_MESSAGES = {
    "add table": (nf.NFT_MSG_NEWTABLE, NLM_F_CREATE, None),
    "delete table": (nf.NFT_MSG_DELTABLE, 0, None),
    "add counter": (nf.NFT_MSG_NEWOBJ, NLM_F_CREATE, nf.NFTA_OBJ_NAME),
    "add chain": (nf.NFT_MSG_NEWCHAIN, NLM_F_CREATE, nf.NFTA_CHAIN_NAME),
    "flush chain": (nf.NFT_MSG_DELRULE, 0, nf.NFTA_RULE_CHAIN),
    "delete chain": (nf.NFT_MSG_DELCHAIN, 0, nf.NFTA_CHAIN_NAME),
    "add rule": (nf.NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND, nf.NFTA_RULE_CHAIN),
    "add set": (nf.NFT_MSG_NEWSET, NLM_F_CREATE, nf.NFTA_SET_NAME),
    "add map": (nf.NFT_MSG_NEWSET, NLM_F_CREATE, nf.NFTA_SET_NAME),
    "flush set": (nf.NFT_MSG_DELSETELEM, 0, nf.NFTA_SET_ELEM_LIST_SET),
    "flush map": (nf.NFT_MSG_DELSETELEM, 0, nf.NFTA_SET_ELEM_LIST_SET),
    "delete set": (nf.NFT_MSG_DELSET, 0, nf.NFTA_SET_NAME),
    "add element": (nf.NFT_MSG_NEWSETELEM, NLM_F_CREATE, nf.NFTA_SET_ELEM_LIST_SET),
    "delete element": (nf.NFT_MSG_DELSETELEM, 0, nf.NFTA_SET_ELEM_LIST_SET),
}

_log = logging.getLogger(__name__)


class Command(NamedTuple):
    """One step of a transaction on our table."""

    verb: str
    name: str = ""
    attributes: bytes = b""
    text: Callable[[], str] = str
    """The attributes in nft's syntax. It is called only for an error or the debug log."""


@lru_cache(maxsize=16)
def _message(in_table: bytes, verb: str, name: str) -> tuple[int, int, bytes]:
    """A command's type, flags and first attributes. All the rules of a chain share them."""
    kind, flags, attribute = _MESSAGES[verb]
    names = in_table + (codec.text(attribute, name) if attribute else b"")
    return _SUBSYSTEM | kind, flags | NLM_F_REQUEST, names


def _enlarge_buffer(opened: socket.socket) -> bool:
    """Only the machine's root may pass the system's limit; not so that of a user namespace."""
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
    with suppress(PermissionError):
        opened.setsockopt(socket.SOL_SOCKET, channel.SO_SNDBUFFORCE, _SEND_BUFFER)
        return True
    return False


class Session:
    def __init__(self, family: int, table: str = TABLE) -> None:
        self._in_table = codec.text(nf.NFTA_TABLE_NAME, table)
        self._header = NFGENMSG.pack(family, 0)
        self._table = f"{'ip6' if family == nf.NFPROTO_IPV6 else 'ip'} {table}"
        self._queries = Channel(NETLINK_NETFILTER)
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_NETFILTER)
        self._socket.setsockopt(channel.SOL_NETLINK, channel.NETLINK_CAP_ACK, 1)
        self.is_privileged = _enlarge_buffer(self._socket)
        self._max_batch = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF) // 2

    def generation(self) -> int:
        """Counts the transactions of everybody in this namespace."""
        (answer,) = self._queries.request(_SUBSYSTEM | nf.NFT_MSG_GETGEN, self._header)
        return int.from_bytes(codec.decode_attributes(answer.body, NFGENMSG.size)[nf.NFTA_GEN_ID])

    def dump(self, kind: int, attributes: bytes = b"") -> Iterator[dict[int, bytes]]:
        body = self._header + self._in_table + attributes
        for answer in self._queries.dump(_SUBSYSTEM | kind, body):
            yield codec.decode_attributes(answer.body, NFGENMSG.size)

    def elements(self, name: str) -> Iterator[bytes]:
        """A set's elements, in encoded lists."""
        for some in self.dump(nf.NFT_MSG_GETSETELEM, codec.text(nf.NFTA_SET_ELEM_LIST_SET, name)):
            yield some.get(nf.NFTA_SET_ELEM_LIST_ELEMENTS, b"")

    def run(self, commands: Iterable[Command]) -> int:
        """In as few transactions as the socket's buffer allows; returns how many that was."""
        transactions = 0
        batch: list[Command] = []
        messages = bytearray(_BEGIN)
        for command in commands:
            kind, flags, names = _message(self._in_table, command.verb, command.name)
            body = self._header + names + command.attributes
            if batch and len(messages) + codec.NLMSGHDR.size + len(body) > self._max_batch:
                self._transact(batch, messages)
                transactions, batch, messages = transactions + 1, [], bytearray(_BEGIN)
            batch.append(command)
            messages += codec.encode_message(kind, flags, len(batch), body)
        if batch:
            self._transact(batch, messages)
        return transactions + bool(batch)

    def _text(self, command: Command) -> str:
        return f"{command.verb} {self._table} {command.name} {command.text()}".rstrip()

    def _transact(self, batch: list[Command], messages: bytearray) -> None:
        if _log.isEnabledFor(logging.DEBUG):
            for command in batch:
                _log.debug("nft %s", self._text(command))
        messages += _END
        self._socket.send(messages)
        # The kernel works during the send, and answers only what failed.
        if errors := list(self._errors()):
            sequence, error = errors[0]
            what = self._text(batch[sequence - 1]) if 0 < sequence <= len(batch) else "commit"
            raise OSError(error.errno, f"{textwrap.shorten(what, _MAX_QUOTED)}: {error.strerror}")

    def _errors(self) -> Iterator[tuple[int, OSError]]:
        while True:
            try:
                data = self._socket.recv(1 << 16, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                continue  # There were more errors than fit; the first are still to be read.
            for message in codec.decode_messages(data):
                if failure := codec.decode_error(message):
                    yield message.sequence, failure

    def close(self) -> None:
        self._queries.close()
        self._socket.close()
