"""Finds what listens on this host, and which process or container it belongs to."""

import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address
from itertools import pairwise
from typing import NamedTuple

from ripstop.kernel.docker_ports import Port, docker_ports
from ripstop.kernel.listeners import Address, Socket, listening
from ripstop.kernel.processes import Process, processes

_INIT = 1
_DOCKER_SECONDS = 5.0


class Owner(NamedTuple):
    process: str = ""
    pid: int = 0
    container: str = ""
    forwards_to: tuple[Address, int] | None = None
    """For a port that Docker publishes, where it leads."""


class Listeners:
    """Finding an owner means reading every process's descriptors, so it is done once a socket."""

    def __init__(self) -> None:
        self._owners: dict[int, Owner] = {}
        self._udp_before: set[int] | None = None
        self._docker_ports: dict[Port, tuple[Address, int]] = {}
        self._docker_sockets: list[Socket] = []
        self._docker_due = 0.0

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
        self._follow_docker(sockets)
        return [(each, self._owner(each)) for _, each in sorted(distinct.items())]

    def _follow_docker(self, sockets: list[Socket]) -> None:
        """With no proxy, the daemon holds the port. It adds the rule a little after the socket."""
        held = [each for each in sockets if self._owners[each.inode].process == "dockerd"]
        if held != self._docker_sockets or time.monotonic() >= self._docker_due:
            self._docker_ports = docker_ports() if held else {}
            self._docker_sockets, self._docker_due = held, time.monotonic() + _DOCKER_SECONDS

    def _owner(self, found: Socket) -> Owner:
        owner = self._owners[found.inode]
        target = self._docker_ports.get((found.protocol, found.address, found.port))
        return owner._replace(forwards_to=target) if target else owner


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
