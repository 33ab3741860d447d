"""Which TCP ports a program listens on, in the calling thread's network namespace."""

import os
import socket
import struct
import sys
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path

from ripstop.kernel.netlink.channel import NETLINK_SOCK_DIAG, Channel

SOCK_DIAG_BY_FAMILY, TCP_LISTEN = 20, 10
INET_DIAG_REQ_V2 = struct.Struct("=BBxxI48x")
_IDIAG_SPORT, _IDIAG_INODE = slice(4, 6), slice(68, 72)  # in struct inet_diag_msg


def listening_sockets() -> dict[int, int]:
    """The port of each listening socket, by inode. Empty if the kernel will not tell."""
    ports = {}
    # Reading /proc/net/tcp instead would walk the table of all the machine's connections.
    with suppress(OSError), closing(Channel(NETLINK_SOCK_DIAG)) as channel:
        for family in (socket.AF_INET, socket.AF_INET6):
            request = INET_DIAG_REQ_V2.pack(family, socket.IPPROTO_TCP, 1 << TCP_LISTEN)
            for answer in channel.dump(SOCK_DIAG_BY_FAMILY, request):
                inode = int.from_bytes(answer.body[_IDIAG_INODE], sys.byteorder)
                ports[inode] = int.from_bytes(answer.body[_IDIAG_SPORT])
    return ports


def sockets_of(programs: Collection[str]) -> Iterator[int]:
    """The socket inodes of root's processes with these names.

    Any user can give a process any name, so only root's are believed.
    """
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            name = (process / "comm").read_bytes().strip().decode(errors="replace")
            if name in programs and _belongs_to_root(process):
                yield from _socket_inodes(process)


def _belongs_to_root(process: Path) -> bool:
    # Not the owner of the folder: that is root for any process that made itself undumpable.
    lines = (process / "status").read_bytes().splitlines()
    return any(line.split()[:2] == [b"Uid:", b"0"] for line in lines)


def _socket_inodes(process: Path) -> Iterator[int]:
    for descriptor in (process / "fd").iterdir():
        with suppress(OSError):
            target = os.fspath(descriptor.readlink())
            if target.startswith("socket:["):
                yield int(target[len("socket:[") : -1])
