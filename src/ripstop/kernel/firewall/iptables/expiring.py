"""ipsets with timeouts. Members go by netlink, since a DNS answer waits for them."""

import math
import socket
from collections.abc import Collection, Mapping

from ripstop.host.addresses import Family
from ripstop.kernel.firewall.expiring import MAX_MEMBERS, ExpiringStore
from ripstop.kernel.firewall.iptables.programs import Programs
from ripstop.kernel.netlink import codec
from ripstop.kernel.netlink.channel import NETLINK_NETFILTER, Channel
from ripstop.rules.form import MAX_METERED_SOURCES
from ripstop.rules.names import METER
from ripstop.rules.render.iptables import set_prefix

NFNL_SUBSYS_IPSET, IPSET_PROTOCOL_MIN = 6, 6
IPSET_CMD_LIST, IPSET_CMD_ADD, IPSET_CMD_DEL = 7, 9, 10
IPSET_ATTR_PROTOCOL, IPSET_ATTR_SETNAME, IPSET_ATTR_DATA, IPSET_ATTR_ADT = 1, 2, 7, 8
IPSET_ATTR_IP, IPSET_ATTR_TIMEOUT, IPSET_ATTR_IPADDR_IPV4, IPSET_ATTR_IPADDR_IPV6 = 1, 6, 1, 2
_HEADER = codec.NFGENMSG.pack(socket.AF_INET, 0)


def _size(name: str) -> str:
    if name.startswith(METER):  # Packets cannot make a hash grow.
        return f"hashsize {MAX_METERED_SOURCES // 4} maxelem {MAX_METERED_SOURCES}"
    return f"hashsize 64 maxelem {4 * MAX_MEMBERS}"


class IpsetExpiringStore(ExpiringStore):
    def __init__(self, family: Family, programs: Programs) -> None:
        self._family = family
        self._prefix = set_prefix(family)
        self._programs = programs
        self._channel = Channel(NETLINK_NETFILTER)

    def members(self, name: str) -> dict[bytes, float]:
        members = {}
        for answer in self._channel.dump(NFNL_SUBSYS_IPSET << 8 | IPSET_CMD_LIST, self._body(name)):
            listed = codec.decode_attributes(answer.body, len(_HEADER)).get(IPSET_ATTR_ADT, b"")
            for fields in map(codec.decode_attributes, codec.decode_list(listed)):
                (address,) = codec.decode_attributes(fields[IPSET_ATTR_IP]).values()
                members[address] = float(int.from_bytes(fields.get(IPSET_ATTR_TIMEOUT, b"")))
        return members

    def create(self, names: Collection[str]) -> None:
        family = "inet" if self._family == 4 else "inet6"
        kind = f"hash:ip family {family} timeout 1"
        lines = (f"create {self._prefix}{name} {kind} {_size(name)}\n" for name in names)
        self._programs.run("ipset", "restore", text="".join(lines))

    def destroy(self, names: Collection[str]) -> None:
        lines = (f"destroy {self._prefix}{name}\n" for name in names)
        self._programs.run("ipset", "restore", text="".join(lines))

    def put(self, name: str, members: Mapping[bytes, float]) -> None:
        for address, seconds in members.items():
            value = math.ceil(seconds).to_bytes(4)
            timeout = codec.attribute(IPSET_ATTR_TIMEOUT | codec.NLA_F_NET_BYTEORDER, value)
            self._request(IPSET_CMD_ADD, name, address, timeout)

    def delete(self, name: str, members: Collection[bytes]) -> None:
        for address in members:
            self._request(IPSET_CMD_DEL, name, address)

    def _request(self, command: int, name: str, address: bytes, more: bytes = b"") -> None:
        """Without NLM_F_EXCL, it is no error that a member is there, or gone, already."""
        kind = IPSET_ATTR_IPADDR_IPV4 if self._family == 4 else IPSET_ATTR_IPADDR_IPV6
        ip = codec.nested(IPSET_ATTR_IP, codec.attribute(kind | codec.NLA_F_NET_BYTEORDER, address))
        member = codec.nested(IPSET_ATTR_DATA, ip, more)
        self._channel.request(NFNL_SUBSYS_IPSET << 8 | command, self._body(name) + member)

    def _body(self, name: str) -> bytes:
        which = codec.text(IPSET_ATTR_SETNAME, self._prefix + name)
        return _HEADER + codec.attribute(IPSET_ATTR_PROTOCOL, bytes([IPSET_PROTOCOL_MIN])) + which

    def close(self) -> None:
        self._channel.close()
