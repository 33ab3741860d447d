"""Who is at the other end of a Unix socket."""

import os
import socket
import struct
from typing import NamedTuple

_UCRED = struct.Struct("=iII")


class PeerCredentials(NamedTuple):
    pid: int
    uid: int
    gid: int

    @property
    def is_root_or_us(self) -> bool:
        return self.uid in (0, os.geteuid())


def peer_credentials(connection: socket.socket) -> PeerCredentials:
    raw = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size)
    return PeerCredentials(*_UCRED.unpack(raw))
