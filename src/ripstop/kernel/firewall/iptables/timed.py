"""ipsets with timeouts. Members go by netlink, since a DNS answer waits for them."""

import math
import socket
import struct
from collections.abc import Collection, Mapping

from ripstop.host.addresses import Family
from ripstop.kernel.firewall.expiring import MAX_MEMBERS, TimedStore
from ripstop.kernel.firewall.iptables.programs import Programs
from ripstop.kernel.netlink import codec
from ripstop.kernel.netlink.channel import NETFILTER, Channel
from ripstop.rules.render.iptables import set_prefix

_LIST, _ADD, _DELETE = 0x607, 0x609, 0x60A
_PROTOCOL, _SET_NAME, _DATA, _MEMBERS = 1, 2, 7, 8
_ADDRESS, _TIMEOUT = 1, 6
_BIG_ENDIAN = 0x4000
_VERSION = b"\x06"
_HEADER = struct.pack("!BxH", socket.AF_INET, 0)


class TimedSets(TimedStore):
    def __init__(self, family: Family, programs: Programs) -> None:
        self._family = family
        self._prefix = set_prefix(family)
        self._programs = programs
        self._channel = Channel(NETFILTER)

    def members(self, name: str) -> dict[bytes, float]:
        members = {}
        for answer in self._channel.dump(_LIST, self._about(name)):
            listed = codec.decode_attributes(answer.body, len(_HEADER)).get(_MEMBERS, b"")
            for fields in map(codec.decode_attributes, codec.decode_list(listed)):
                (address,) = codec.decode_attributes(fields[_ADDRESS]).values()
                members[address] = float(int.from_bytes(fields.get(_TIMEOUT, b"")))
        return members

    def create(self, names: Collection[str]) -> None:
        family = "inet" if self._family == 4 else "inet6"
        kind = f"hash:ip family {family} hashsize 64 maxelem {4 * MAX_MEMBERS} timeout 1"
        lines = (f"create {self._prefix}{name} {kind}\n" for name in names)
        self._programs.run("ipset", "restore", text="".join(lines))

    def destroy(self, names: Collection[str]) -> None:
        lines = (f"destroy {self._prefix}{name}\n" for name in names)
        self._programs.run("ipset", "restore", text="".join(lines))

    def put(self, name: str, members: Mapping[bytes, float]) -> None:
        for address, seconds in members.items():
            timeout = codec.attribute(_TIMEOUT | _BIG_ENDIAN, math.ceil(seconds).to_bytes(4))
            self._request(_ADD, name, address, timeout)

    def delete(self, name: str, members: Collection[bytes]) -> None:
        for address in members:
            self._request(_DELETE, name, address)

    def _request(self, verb: int, name: str, address: bytes, more: bytes = b"") -> None:
        """Without the flag EXCLUSIVE, it is no error that a member is there, or gone, already."""
        kind = (1 if self._family == 4 else 2) | _BIG_ENDIAN
        member = codec.nested(_DATA, codec.nested(_ADDRESS, codec.attribute(kind, address)), more)
        self._channel.request(verb, self._about(name) + member)

    def _about(self, name: str) -> bytes:
        which = codec.text(_SET_NAME, self._prefix + name)
        return _HEADER + codec.attribute(_PROTOCOL, _VERSION) + which

    def close(self) -> None:
        self._channel.close()
