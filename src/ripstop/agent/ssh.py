"""Finds the ports on which this host takes SSH logins, and who is logged in."""

import glob
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ripstop.kernel.listeners import Socket, connections, listening
from ripstop.kernel.processes import Process, processes, servers

_SERVERS = ("sshd", "dropbear", "tinysshd")
_OPENSSH = ("sshd", "sshd-session", "sshd-auth")
_CONFIGURATION = ("etc/ssh/sshd_config", "etc/ssh/sshd_config.d/*.conf")
_SOCKET_UNITS = ("ssh*.socket", "ssh*.socket.d/*.conf")
_OWN_UNITS = tuple(f"etc/systemd/system/{unit}" for unit in _SOCKET_UNITS)
_ALL_UNITS = tuple(
    f"{folder}/{unit}"
    for folder in ("etc/systemd/system", "run/systemd/*", "usr/lib/systemd/system")
    for unit in _SOCKET_UNITS
)
_PORT_SETTING = re.compile(
    r"""^[ \t]*(?:
        Port [ \t=]+ "?
      | ListenAddress [ \t=]+ "? (?: \[\S+\] | [^\s:]+ ) :
      | ListenStream [ \t]*=[ \t]* (?: \S+: )?
    ) ([0-9]{1,5}) "? (?=\s|$)""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
# OpenSSH's title once a user has authenticated. Before that, it ends in a word in brackets.
_LOGIN_TITLE = re.compile(r"sshd(?:-session)?: (?P<user>[^\[/][^\[]*?)(?:@[^@\s]*)?\s*")
_DEFAULT = frozenset({22})


def configured_ports(
    root: Path = Path("/"), patterns: Iterable[str] = _CONFIGURATION + _OWN_UNITS
) -> frozenset[int]:
    ports: set[int] = set()
    for pattern in patterns:
        for name in glob.glob(pattern, root_dir=root):  # noqa: PTH207 - it skips unreadable folders
            with suppress(OSError):
                text = (root / name).read_text(errors="replace")
                ports.update(map(int, _PORT_SETTING.findall(text)))
    return frozenset(port for port in ports if 0 < port < 65536)


class SshPorts:
    """The ports that a running server listens on, or systemd on its behalf.

    Without any (at boot, or during a restart) they are the ports last seen and those in its
    configuration, or else 22. A port that the server has left counts while sessions remain on it
    and nothing else listens there: whoever moves SSH keeps one open, in case the new port fails.
    """

    def __init__(self) -> None:
        self._sockets: dict[int, int] | None = None
        self._listening: frozenset[int] = frozenset()
        self._last_seen: frozenset[int] = frozenset()
        self._left: frozenset[int] = frozenset()

    def current(self) -> frozenset[int]:
        with suppress(OSError):
            sockets = {each.inode: each.port for each in listening()}
            if sockets != self._sockets:
                self._listening = _served(sockets) | _activated(sockets)
                self._left |= self._last_seen
                self._last_seen = self._listening or self._last_seen
                self._sockets = sockets
            self._left = frozenset(filter(connections, self._left - set(sockets.values())))
        return self._left | (self._listening or self._last_seen | configured_ports() or _DEFAULT)


def _served(ports: dict[int, int]) -> frozenset[int]:
    """A session has the server's name too, and listens for `ssh -R`. That is not SSH's port."""
    held = (
        [each.sockets() for each in servers(*_SERVERS) if _user_of(each) is None] if ports else []
    )
    listeners = [(inodes, {ports[inode] for inode in inodes & ports.keys()}) for inodes in held]
    found = {port for _, own in listeners for port in own}
    if sum(bool(own) for _, own in listeners) < 2:
        return frozenset(found)
    # Dropbear writes no titles. Its sessions hold a connection to a port that is not their own.
    accepted = {each.inode: port for port in found for each in connections(port)}
    return frozenset(
        port
        for inodes, own in listeners
        if all(accepted[inode] in own for inode in inodes & accepted.keys())
        for port in own
    )


def _activated(ports: dict[int, int]) -> frozenset[int]:
    held = {ports[inode] for inode in Process(1).sockets() & ports.keys()}
    return configured_ports(patterns=_ALL_UNITS) & held if held else frozenset()


def _user_of(process: Process) -> str | None:
    title = _LOGIN_TITLE.fullmatch(process.arguments[0])
    return title["user"] if title else None


class Login(NamedTuple):
    connection: Socket
    user: str


class SshLogins:
    """A scanner's connection is no login. But only OpenSSH tells, so all to other servers count."""

    def __init__(self) -> None:
        self._users: dict[int, str] = {}

    def current(self, ports: Iterable[int]) -> list[Login]:
        """Raises OSError."""
        sockets = {each.inode: each for port in ports for each in connections(port)}
        users = {inode: user for inode, user in self._users.items() if inode in sockets and user}
        unknown, pending = sockets.keys() - users.keys(), set()
        for process in processes() if unknown else ():
            if process.name in _OPENSSH and (held := process.sockets() & unknown):
                pending |= held
                if user := _user_of(process):
                    users |= dict.fromkeys(held, user)
        self._users = users
        return [
            Login(each, users.get(inode, ""))
            for inode, each in sockets.items()
            if inode in users or inode not in pending
        ]
