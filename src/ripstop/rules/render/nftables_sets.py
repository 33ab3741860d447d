"""The neutral form's sets and dispatches as nftables sets, maps and their elements."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from ripstop.host.addresses import ADDRESS_BYTES, Family
from ripstop.rules import form
from ripstop.rules.form import RANGED, Dispatch, Key
from ripstop.rules.render import uapi as nf
from ripstop.rules.render.nftables import Attributes, interface_name, native

Items = Collection[tuple[Any, Any]]
"""Elements of the neutral form, each with its value."""
Element = tuple[bytes, bytes | str | None]
"""A key, and a number, the chain to go to, or nothing; or END."""

END = b""
"""In a set of ranges: this key is the first beyond a range."""

FLOW_CACHE_SIZE, FLOW_CACHE_MILLISECONDS = 8192, 60_000
PACKET_TYPES = range(8)
"""A switch is on when its set holds all of them."""

# The kernel ignores types and byte orders; they are how `nft list` knows what to print. These are
# from nft's datatype.h and libnftnl's udata.h.
_DATATYPES = {  # by name: the number, and the length in bytes
    "ipv4_addr": (7, 4),
    "ipv6_addr": (8, 16),
    "inet_proto": (12, 1),
    "inet_service": (13, 2),
    "mark": (19, 4),
    "classid": (23, 4),
    "pkt_type": (31, 1),
    "ifname": (41, nf.IFNAMSIZ),
}
_TO_NUMBERS = Key.IDENTITY, Key.FLOW, Key.SCRATCH_AND_PORT
_TYPE_BITS, _BYTEORDER_HOST_ENDIAN = 6, 1
_UDATA_SET_KEYBYTEORDER, _UDATA_SET_DATABYTEORDER = 0, 1


def key_types(key: Key, family: Family) -> list[str]:
    address = f"ipv{family}_addr"
    return {
        Key.ADDRESS_AND_PORT: [address, "inet_proto", "inet_service"],
        Key.FLOW: [address, address, "inet_proto", "inet_service"],
        Key.INTERFACE_AND_ADDRESS: ["ifname", address],
        Key.INTERFACE: ["ifname"],
        Key.MARK: ["mark"],
        Key.CONNECTION_MARK: ["mark"],
        Key.SWITCH: ["pkt_type"],
        Key.SCRATCH: ["classid"],
        Key.SCRATCH_AND_PORT: ["classid", "inet_proto", "inet_service"],
        Key.PORT_RANGE: ["inet_service"],
        Key.PORT_PREFIX: ["inet_service"],
    }.get(key, [address])


def set_flags(item: form.Set | Dispatch) -> int:
    return (
        nf.NFT_SET_INTERVAL * (item.key in RANGED)
        | nf.NFT_SET_MAP * (isinstance(item, Dispatch) or item.key in _TO_NUMBERS)
        | nf.NFT_SET_TIMEOUT * (item.key in (Key.EXPIRING, Key.METER, Key.FLOW))
        | nf.NFT_SET_EVAL * (item.key in (Key.METER, Key.FLOW))
    )


def set_attributes(item: form.Set | Dispatch, family: Family) -> Attributes:
    kind, length, names = 0, 0, key_types(item.key, family)
    for number, size in map(_DATATYPES.__getitem__, names):
        kind = kind << _TYPE_BITS | number
        length += size if len(names) == 1 else max(size, 4)  # Each part fills whole registers.
    found: dict[int, Any] = {nf.NFTA_SET_FLAGS: set_flags(item), nf.NFTA_SET_ID: 0}
    found |= {nf.NFTA_SET_KEY_TYPE: kind, nf.NFTA_SET_KEY_LEN: length}
    if item.key in (Key.INTERFACE, Key.MARK, Key.CONNECTION_MARK, Key.SCRATCH):
        found[nf.NFTA_SET_USERDATA] = _host_endian(_UDATA_SET_KEYBYTEORDER)
    if isinstance(item, Dispatch):
        found[nf.NFTA_SET_DATA_TYPE] = nf.NFT_DATA_VERDICT
    elif item.key in _TO_NUMBERS:
        found[nf.NFTA_SET_DATA_TYPE], found[nf.NFTA_SET_DATA_LEN] = _DATATYPES["classid"]
        found[nf.NFTA_SET_USERDATA] = _host_endian(_UDATA_SET_DATABYTEORDER)
    if capacity := set_size(item):
        found[nf.NFTA_SET_DESC] = {nf.NFTA_SET_DESC_SIZE: capacity}
    if item.key is Key.FLOW:
        found[nf.NFTA_SET_TIMEOUT] = FLOW_CACHE_MILLISECONDS.to_bytes(8)
    return found


def set_size(item: form.Set | Dispatch) -> int:
    return {Key.FLOW: FLOW_CACHE_SIZE, Key.METER: form.MAX_METERED_SOURCES}.get(item.key, item.size)


def _host_endian(udata_type: int) -> bytes:
    return bytes([udata_type, 4]) + native(_BYTEORDER_HOST_ENDIAN)


def elements(key: Key, items: Items, family: Family, prefix: str) -> Iterable[Element]:
    if key is Key.PREFIX:
        return [(net.first, target and prefix + target) for net, target in items]
    return items if key is Key.ADDRESS else _elements(key, items, family, prefix)


def _elements(key: Key, items: Items, family: Family, prefix: str) -> Iterator[Element]:
    if key is Key.SWITCH and items:
        items = [(bytes([kind]), None) for kind in PACKET_TYPES]
    for element, value in items:
        if value is not None:
            value = prefix + value if isinstance(value, str) else native(value)
        if key not in RANGED:
            yield _exact(key, element), value
            continue
        if key is Key.NET:
            element = int.from_bytes(element.first), int.from_bytes(element.last)
        size = 2 if key is Key.PORT_RANGE else ADDRESS_BYTES[family]
        yield element[0].to_bytes(size), value
        if element[1] + 1 < 1 << size * 8:
            yield (element[1] + 1).to_bytes(size), END


def _exact(key: Key, element: Any) -> bytes:
    if isinstance(element, bytes):
        return element
    match key, element:
        case Key.ADDRESS_AND_PORT, (bytes(address), int(protocol), int(port)):
            return address + bytes([protocol, 0, 0, 0]) + port.to_bytes(2) + bytes(2)
        case Key.SCRATCH_AND_PORT, (int(number), int(protocol), int(port)):
            return native(number) + bytes([protocol, 0, 0, 0]) + port.to_bytes(2) + bytes(2)
        case Key.INTERFACE_AND_ADDRESS, (str(name), bytes(address)):
            return interface_name(name) + address
        case Key.INTERFACE, _:
            return interface_name(element)
        case Key.PORT_PREFIX, int(port):
            return port.to_bytes(2)
    return native(element)
