"""Which user of this machine is at the other end of a TCP connection."""

import struct
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

SOCKET_TABLES = Path("/proc/net/tcp"), Path("/proc/net/tcp6")
_LOCAL, _REMOTE, _USER, _INODE = 1, 2, 7, 9  # columns

End = tuple[str, int]


def user_of(client: End, server: End) -> int | None:
    """None if no process here has the client's socket."""
    wanted = [(_plain(ip_address(address)), port) for address, port in (client, server)]
    port = f":{client[1]:04X} "
    for table in SOCKET_TABLES:
        with suppress(FileNotFoundError), table.open() as lines:  # IPv6 may be off.
            for row in (line.split() for line in lines if port in line):
                # A socket that has been closed has no inode, and is listed as root's.
                if [_end(row[_LOCAL]), _end(row[_REMOTE])] == wanted and row[_INODE] != "0":
                    return int(row[_USER])
    return None


def _end(text: str) -> tuple[IPv4Address | IPv6Address, int]:
    address, port = text.split(":")
    words = struct.iter_unpack("!I", bytes.fromhex(address))  # Each is in the machine's order.
    return _plain(ip_address(b"".join(struct.pack("=I", *word) for word in words))), int(port, 16)


def _plain(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address
