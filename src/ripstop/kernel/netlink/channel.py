"""Netlink sockets. Each stays in the network namespace where it was made."""

import errno
import socket
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from ripstop.kernel.netlink import codec
from ripstop.kernel.netlink.codec import Message

NETLINK_ROUTE, NETLINK_SOCK_DIAG, NETLINK_NETFILTER = 0, 4, 12

SOL_NETLINK = 270
NETLINK_ADD_MEMBERSHIP, NETLINK_DROP_MEMBERSHIP, NETLINK_CAP_ACK, NETLINK_EXT_ACK = 1, 2, 10, 11
SO_SNDBUFFORCE, SO_RCVBUFFORCE = 32, 33
_MAX_DATAGRAM = 1 << 16
_EVENT_BUFFER = 8 << 20
_DUMP_ATTEMPTS = 20


def _open(protocol: int) -> socket.socket:
    opened = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)
    opened.bind((0, 0))
    return opened


class Channel:
    """Requests and their answers. The kernel answers at once, so these calls never wait long."""

    def __init__(self, protocol: int) -> None:
        self._socket = _open(protocol)
        self._socket.setsockopt(SOL_NETLINK, NETLINK_CAP_ACK, 1)
        self._socket.setsockopt(SOL_NETLINK, NETLINK_EXT_ACK, 1)
        self._sequence = 0
        self.port: int = self._socket.getsockname()[0]

    def request(self, kind: int, body: bytes, flags: int = 0) -> list[Message]:
        return self._exchange(kind, flags | codec.NLM_F_ACK, body)[:-1]

    def dump(self, kind: int, body: bytes, filters: Collection[bytes] = ()) -> list[Message]:
        """Every object of a kind. A dump that raced with a change is redone.

        With `filters`, objects whose bytes hold none of them may be left out, which is much faster.
        """
        for _ in range(_DUMP_ATTEMPTS):
            answers = self._exchange(kind, codec.NLM_F_DUMP, body, filters)
            if not any(answer.flags & codec.NLM_F_DUMP_INTR for answer in answers):
                return answers[:-1]
        raise OSError(errno.EAGAIN, "the kernel's tables kept changing while being read")

    def stream(self, kind: int, body: bytes) -> Iterator[Message]:
        """A dump that is read as it is asked for. What changes meanwhile may be missed."""
        return (
            each
            for each in self._answers(kind, codec.NLM_F_DUMP, body)
            if each.type != codec.NLMSG_DONE
        )

    def _exchange(
        self, kind: int, flags: int, body: bytes, filters: Collection[bytes] = ()
    ) -> list[Message]:
        return list(self._answers(kind, flags, body, filters))

    def _answers(
        self, kind: int, flags: int, body: bytes, filters: Collection[bytes] = ()
    ) -> Iterator[Message]:
        self._sequence = (self._sequence + 1) & 0xFFFFFFFF
        self._socket.send(
            codec.encode_message(kind, flags | codec.NLM_F_REQUEST, self._sequence, body)
        )
        while True:
            data = self._socket.recv(_MAX_DATAGRAM)
            if filters and not any(pattern in data for pattern in filters):
                data = codec.last_message(data)  # It may be the one that ends the dump.
            for message in codec.decode_messages(data):
                if message.sequence != self._sequence:
                    continue
                is_last = message.type in (codec.NLMSG_ERROR, codec.NLMSG_DONE)
                if is_last and (error := codec.decode_error(message)):
                    raise error
                yield message
                if is_last:
                    return

    def close(self) -> None:
        self._socket.close()


class EventsLost(Exception):
    """The kernel had more to tell than the socket holds: read the whole state again."""


class Subscription:
    """The kernel's announcements to some multicast groups."""

    def __init__(self, protocol: int, groups: Iterable[int]) -> None:
        self._socket = _open(protocol)
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _EVENT_BUFFER)
        with suppress(PermissionError):  # Only the machine's root may pass the system's limit.
            self._socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, _EVENT_BUFFER)
        for group in groups:
            self._socket.setsockopt(SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, group)

    def fileno(self) -> int:
        return self._socket.fileno()

    def drain(self) -> Iterator[Message]:
        """What has arrived so far. Raises EventsLost at the end if some is missing."""
        lost = False
        while True:
            try:
                data = self._socket.recv(_MAX_DATAGRAM)
            except BlockingIOError:
                break
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                lost = True
            else:
                yield from codec.decode_messages(data)
        if lost:
            raise EventsLost

    def close(self) -> None:
        self._socket.close()
