"""Finds what listens on this host, and which process or container it belongs to."""

import socket
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address
from itertools import pairwise
from typing import NamedTuple

from ripstop.kernel.listeners import Address, Socket, listening
from ripstop.kernel.processes import Process, processes

_INIT = 1


class Owner(NamedTuple):
    process: str = ""
    pid: int = 0
    container: str = ""
    forwards_to: tuple[Address, int] | None = None
    """For Docker's proxy, where the port that it publishes leads."""


class Listeners:
    """Finding an owner means reading every process's descriptors, so it is done once a socket."""

    def __init__(self) -> None:
        self._owners: dict[int, Owner] = {}
        self._udp_before: set[int] | None = None

    def current(self) -> list[tuple[Socket, Owner]]:
        """Raises OSError."""
        udp, before = listening(socket.IPPROTO_UDP), self._udp_before
        self._udp_before = {each.inode for each in udp}
        # A client's socket looks the same as a server's, but is gone by the next look.
        sockets = listening() + [each for each in udp if before is None or each.inode in before]
        inodes = {each.inode for each in sockets}
        known = self._owners | _owners(inodes - self._owners.keys())
        self._owners = {inode: known.get(inode, Owner()) for inode in inodes}
        # With SO_REUSEPORT, each worker of a server has a socket of its own.
        distinct = {
            (each.protocol, each.port, str(each.address), each.is_dual_stack): each
            for each in sorted(sockets, key=lambda each: -self._owners[each.inode].pid)
        }
        return [(each, self._owners[each.inode]) for _, each in sorted(distinct.items())]


def _owners(inodes: Iterable[int]) -> dict[int, Owner]:
    """The oldest holder, as far as IDs tell. systemd counts only if it has started none."""
    wanted, found = set(inodes), dict[int, Owner]()
    for process in sorted(processes() if wanted else (), key=lambda each: each.pid == _INIT):
        if held := process.sockets() & wanted:
            name = process.name
            target = _docker_target(process) if name == "docker-proxy" else None
            found |= dict.fromkeys(held, Owner(name, process.pid, process.container, target))
            if not (wanted := wanted - held):
                break
    return found


def _docker_target(proxy: Process) -> tuple[Address, int] | None:
    options = dict(pairwise(proxy.arguments))
    with suppress(KeyError, ValueError):
        port = int(options["-container-port"])
        if proxy.is_roots and 0 < port < 65536:
            return ip_address(options["-container-ip"]), port
    return None
