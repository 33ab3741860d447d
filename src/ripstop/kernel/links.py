"""Network interfaces."""

import errno
import struct
from dataclasses import dataclass

from ripstop.kernel.netlink import codec
from ripstop.kernel.netlink.channel import Channel
from ripstop.kernel.netns import NetNamespace

RTM_NEWLINK, RTM_DELLINK, RTM_GETLINK, RTM_SETLINK = 16, 17, 18, 19

IFINFOMSG = struct.Struct("=BxHiII")
IFF_UP, IFF_RUNNING = 0x1, 0x40
IFLA_ADDRESS, IFLA_IFNAME, IFLA_MTU, IFLA_MASTER, IFLA_LINKINFO = 1, 3, 4, 10, 18
IFLA_IFALIAS, IFLA_NET_NS_FD, IFLA_EXT_MASK = 20, 28, 29
IFLA_LINK, IFLA_LINK_NETNSID, IFLA_PROP_LIST = 5, 37, 52
IFLA_INFO_KIND, IFLA_INFO_DATA = 1, 2
VETH_INFO_PEER = 1
IFLA_VXLAN_ID, IFLA_VXLAN_LOCAL, IFLA_VXLAN_LEARNING = 1, 4, 7
IFLA_VXLAN_PORT, IFLA_VXLAN_LOCAL6 = 15, 17
RTEXT_FILTER_SKIP_STATS = 1 << 3
_WITHOUT_STATISTICS = codec.u32(IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS)


@dataclass(frozen=True, slots=True)
class Vxlan:
    network_id: int
    local: str
    port: int


@dataclass(frozen=True, slots=True)
class Link:
    index: int
    name: str
    kind: str
    mac: str
    mtu: int
    admin_up: bool
    up: bool
    """It can carry packets: it is switched on, and so is whatever is at its other end."""
    vxlan: Vxlan | None = None
    alias: str = ""
    master: int = 0
    """The index of the bridge, bond or VRF that it is a port of."""
    parent: int = 0
    """The index of the link that it rests on, as a VLAN does, if that is in this namespace."""
    altnames: tuple[str, ...] = ()


def decode_link(body: bytes) -> Link:
    _, _, index, flags, _ = IFINFOMSG.unpack_from(body)
    found = codec.decode_attributes(body, IFINFOMSG.size)
    info = codec.decode_attributes(found.get(IFLA_LINKINFO, b""))
    kind = codec.decode_text(info.get(IFLA_INFO_KIND, b""))
    return Link(
        index=index,
        name=codec.decode_text(found[IFLA_IFNAME]),
        kind=kind,
        mac=found.get(IFLA_ADDRESS, b"").hex(":"),
        mtu=codec.decode_u32(found.get(IFLA_MTU)),
        admin_up=bool(flags & IFF_UP),
        up=bool(flags & IFF_RUNNING),
        vxlan=_decode_vxlan(info.get(IFLA_INFO_DATA, b"")) if kind == "vxlan" else None,
        alias=codec.decode_text(found.get(IFLA_IFALIAS, b"")),
        master=codec.decode_u32(found.get(IFLA_MASTER)),
        parent=0 if IFLA_LINK_NETNSID in found else codec.decode_u32(found.get(IFLA_LINK)),
        altnames=tuple(map(codec.decode_text, codec.decode_list(found.get(IFLA_PROP_LIST, b"")))),
    )


def _decode_vxlan(data: bytes) -> Vxlan:
    found = codec.decode_attributes(data)
    local = found.get(IFLA_VXLAN_LOCAL) or found.get(IFLA_VXLAN_LOCAL6)
    port = int.from_bytes(found.get(IFLA_VXLAN_PORT, b""))
    return Vxlan(
        codec.decode_u32(found.get(IFLA_VXLAN_ID)), codec.decode_ip(local) if local else "", port
    )


def _encode(
    index: int = 0,
    *,
    name: str | None = None,
    up: bool | None = None,
    mtu: int | None = None,
    mac: str | None = None,
) -> bytes:
    body = IFINFOMSG.pack(0, 0, index, IFF_UP if up else 0, 0 if up is None else IFF_UP)
    if name is not None:
        body += codec.text(IFLA_IFNAME, name)
    if mtu is not None:
        body += codec.u32(IFLA_MTU, mtu)
    if mac is not None:
        body += codec.mac(IFLA_ADDRESS, mac)
    return body


class Links:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def all(self) -> list[Link]:
        answers = self._channel.dump(RTM_GETLINK, _encode() + _WITHOUT_STATISTICS)
        return [decode_link(answer.body) for answer in answers]

    def get(self, name: str) -> Link:
        [answer] = self._channel.request(RTM_GETLINK, _encode(name=name) + _WITHOUT_STATISTICS)
        return decode_link(answer.body)

    def find(self, name: str) -> Link | None:
        try:
            return self.get(name)
        except OSError as error:
            if error.errno == errno.ENODEV:
                return None
            raise

    def add_veth(
        self,
        name: str,
        peer_name: str,
        *,
        peer_namespace: NetNamespace | None = None,
        mtu: int | None = None,
        mac: str | None = None,
        peer_mac: str | None = None,
    ) -> Link:
        """A pair of joined interfaces, both down. The peer is born in its namespace."""
        peer = _encode(name=peer_name, mtu=mtu, mac=peer_mac)
        if peer_namespace is not None:
            peer += codec.u32(IFLA_NET_NS_FD, peer_namespace.fd)
        data = codec.nested(IFLA_INFO_DATA, codec.attribute(VETH_INFO_PEER, peer))
        self._add(_encode(name=name, mtu=mtu, mac=mac), "veth", data)
        return self.get(name)

    def add_vxlan(self, name: str, vxlan: Vxlan, *, mac: str) -> Link:
        """It is down, and does not learn FDB entries from traffic."""
        data = codec.nested(
            IFLA_INFO_DATA,
            codec.u32(IFLA_VXLAN_ID, vxlan.network_id),
            codec.ip(IFLA_VXLAN_LOCAL6 if ":" in vxlan.local else IFLA_VXLAN_LOCAL, vxlan.local),
            codec.attribute(IFLA_VXLAN_LEARNING, b"\0"),
            codec.attribute(IFLA_VXLAN_PORT, vxlan.port.to_bytes(2)),
        )
        self._add(_encode(name=name, mac=mac), "vxlan", data)
        return self.get(name)

    def add_plain(self, name: str, kind: str) -> Link:
        """Of a kind that takes no options. It is down."""
        self._add(_encode(name=name), kind)
        return self.get(name)

    def _add(self, description: bytes, kind: str, data: bytes = b"") -> None:
        info = codec.nested(IFLA_LINKINFO, codec.text(IFLA_INFO_KIND, kind), data)
        self._channel.request(
            RTM_NEWLINK, description + info, codec.NLM_F_CREATE | codec.NLM_F_EXCL
        )

    def change(
        self,
        index: int,
        *,
        up: bool | None = None,
        mtu: int | None = None,
        master: int | None = None,
        name: str | None = None,
        alias: str | None = None,
    ) -> None:
        body = _encode(index, name=name, up=up, mtu=mtu)
        if master is not None:
            body += codec.u32(IFLA_MASTER, master)
        if alias is not None:
            body += codec.attribute(IFLA_IFALIAS, alias.encode())
        self._channel.request(RTM_SETLINK, body)

    def delete(self, index: int) -> None:
        self._channel.request(RTM_DELLINK, _encode(index))

    def delete_if_present(self, name: str) -> bool:
        try:
            self.delete(self.get(name).index)
        except OSError as error:
            # It may also go between the two calls, as a veth does with its peer's namespace.
            if error.errno != errno.ENODEV:
                raise
            return False
        return True
