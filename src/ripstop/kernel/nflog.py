"""The packets that rules log to an NFLOG group."""

import errno
import socket
import struct
from collections.abc import Iterator

from ripstop.kernel.netlink import codec
from ripstop.kernel.netlink.channel import NETFILTER

_PACKET, _CONFIGURE = 0x400, 0x401
_PAYLOAD, _PREFIX, _SEQUENCE = 9, 10, 12
_COMMAND, _MODE, _TIMEOUT, _THRESHOLD, _FLAGS = 1, 2, 4, 5, 6
_BIND, _COPY_PACKET, _NUMBERED = 1, 2, 1
_HEADER = struct.Struct("!BBH")
_BUFFER = 4 << 20
_MAX_DATAGRAM = 1 << 17
_BATCH_HUNDREDTHS = 10


def open_log(group: int, *, head: int = 0, batch: int = 1) -> socket.socket:
    """It gets each packet's first `head` bytes, or all; and waits 0.1 s at most to fill a batch."""
    settings = {
        _COMMAND: bytes([_BIND]),
        _MODE: struct.pack("!IBx", head, _COPY_PACKET),
        _THRESHOLD: batch.to_bytes(4),
        _TIMEOUT: _BATCH_HUNDREDTHS.to_bytes(4),
        _FLAGS: _NUMBERED.to_bytes(2),
    }
    body = _HEADER.pack(0, 0, group) + b"".join(codec.attribute(*s) for s in settings.items())
    opened = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETFILTER)
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER)
    opened.send(codec.encode_message(_CONFIGURE, codec.REQUEST | codec.ACK, 1, body))
    # Rules that are in force already may get a packet in before the answer.
    answer = next(codec.decode_messages(opened.recv(_MAX_DATAGRAM)))
    if answer.type == codec.ERROR and (error := codec.decode_error(answer)):
        opened.close()
        raise error
    opened.setblocking(False)
    return opened


class LogReader:
    def __init__(self, log: socket.socket) -> None:
        self.lost = 0
        """Packets for which the socket had no room."""
        self.overflowed = False
        """Known at once, whereas `lost` grows only when the next packet comes."""
        self._log = log
        self._next: int | None = None

    def read(self, most_batches: int = 1 << 30) -> Iterator[tuple[str, bytes]]:
        """What is waiting: each packet's prefix, and the packet from its IP header on."""
        for _ in range(most_batches):
            try:
                data = self._log.recv(_MAX_DATAGRAM)
            except BlockingIOError:
                return
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                self.overflowed = True
                continue
            for message in codec.decode_messages(data):
                if message.type == _PACKET:
                    found = codec.decode_attributes(message.body, _HEADER.size)
                    self._note_number(int.from_bytes(found[_SEQUENCE]))
                    yield codec.decode_text(found.get(_PREFIX, b"")), found.get(_PAYLOAD, b"")

    def _note_number(self, number: int) -> None:
        if self._next is not None:
            self.lost += (number - self._next) & 0xFFFFFFFF
        self._next = number + 1
