"""The packets that rules log to an NFLOG group."""

import errno
import socket
import struct
from collections.abc import Iterator

from ripstop.kernel.netlink import codec
from ripstop.kernel.netlink.channel import NETLINK_NETFILTER
from ripstop.kernel.netlink.codec import NFGENMSG

NFNL_SUBSYS_ULOG, NFULNL_MSG_PACKET, NFULNL_MSG_CONFIG = 4, 0, 1
NFULA_PAYLOAD, NFULA_PREFIX, NFULA_SEQ = 9, 10, 12
NFULA_CFG_CMD, NFULA_CFG_MODE, NFULA_CFG_TIMEOUT, NFULA_CFG_QTHRESH, NFULA_CFG_FLAGS = 1, 2, 4, 5, 6
NFULNL_CFG_CMD_BIND, NFULNL_COPY_PACKET, NFULNL_CFG_F_SEQ = 1, 2, 1

_PACKET = NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_PACKET
_CONFIGURE = NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_CONFIG
_BUFFER = 4 << 20
_MAX_DATAGRAM = 1 << 17
_BATCH_HUNDREDTHS = 10


def open_log(group: int, *, head: int = 0, batch: int = 1) -> socket.socket:
    """It gets each packet's first `head` bytes, or all; and waits 0.1 s at most to fill a batch."""
    settings = {
        NFULA_CFG_CMD: bytes([NFULNL_CFG_CMD_BIND]),
        NFULA_CFG_MODE: struct.pack("!IBx", head, NFULNL_COPY_PACKET),
        NFULA_CFG_QTHRESH: batch.to_bytes(4),
        NFULA_CFG_TIMEOUT: _BATCH_HUNDREDTHS.to_bytes(4),
        NFULA_CFG_FLAGS: NFULNL_CFG_F_SEQ.to_bytes(2),
    }
    body = NFGENMSG.pack(socket.AF_UNSPEC, group)
    body += b"".join(codec.attribute(*setting) for setting in settings.items())
    opened = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_NETFILTER)
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER)
    opened.send(codec.encode_message(_CONFIGURE, codec.NLM_F_REQUEST | codec.NLM_F_ACK, 1, body))
    # Rules that are in force already may get a packet in before the answer.
    answer = next(codec.decode_messages(opened.recv(_MAX_DATAGRAM)))
    if answer.type == codec.NLMSG_ERROR and (error := codec.decode_error(answer)):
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

    def read(self, max_batches: int = 1 << 30) -> Iterator[tuple[str, bytes]]:
        """What is waiting: each packet's prefix, and the packet from its IP header on."""
        for _ in range(max_batches):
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
                    found = codec.decode_attributes(message.body, NFGENMSG.size)
                    self._note_number(int.from_bytes(found[NFULA_SEQ]))
                    yield (
                        codec.decode_text(found.get(NFULA_PREFIX, b"")),
                        found.get(NFULA_PAYLOAD, b""),
                    )

    def _note_number(self, number: int) -> None:
        if self._next is not None:
            self.lost += (number - self._next) & 0xFFFFFFFF
        self._next = number + 1
