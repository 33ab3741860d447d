"""The neutral form's sets and dispatches as nftables sets, maps and their elements."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ripstop.host.addresses import ADDRESS_BYTES, Family
from ripstop.rules import form
from ripstop.rules.form import RANGED, Dispatch, Key
from ripstop.rules.render.nftables import NAME_BYTES, Attributes, interface_name, native

Element = tuple[bytes, bytes | str | None]
"""A key, and a number, the chain to go to, or nothing; or END."""

END = b""
"""In a set of ranges: this key is the first beyond a range."""

# The kernel ignores types and byte orders; they are how `nft list` knows what to print.
_ADDRESS_TYPES = {4: 7, 6: 8}
_PROTOCOL_TYPE, _PORT_TYPE, _MARK_TYPE, _CLASS_TYPE = 12, 13, 19, 23
_PACKET_TYPE_TYPE, _NAME_TYPE = 31, 41
_VERDICT_TYPE = 0xFFFFFF00
_NATIVE_KEY, _NATIVE_VALUE = b"\x00\x04" + native(1), b"\x01\x04" + native(1)
_INTERVAL, _MAP, _EXPIRING, FILLED_BY_PACKETS = 4, 8, 16, 32
_FLOWS, _FLOW_MILLISECONDS = 8192, 60_000
_EVERY_PACKET_TYPE = dict.fromkeys(bytes([kind]) for kind in range(8))


def set_attributes(item: form.Set | Dispatch, family: Family) -> Attributes:
    address, size = _ADDRESS_TYPES[family], ADDRESS_BYTES[family]
    service = address << 12 | _PROTOCOL_TYPE << 6 | _PORT_TYPE
    kind, length, hints = {
        Key.ADDRESS_AND_PORT: (service, size + 8, b""),
        Key.FLOW: (address << 18 | service, 2 * size + 8, b""),
        Key.INTERFACE_AND_ADDRESS: (_NAME_TYPE << 6 | address, NAME_BYTES + size, b""),
        Key.INTERFACE: (_NAME_TYPE, NAME_BYTES, _NATIVE_KEY),
        Key.MARK: (_MARK_TYPE, 4, _NATIVE_KEY),
        Key.SWITCH: (_PACKET_TYPE_TYPE, 1, b""),
        Key.SCRATCH: (_CLASS_TYPE, 4, _NATIVE_KEY),
        Key.PORT_RANGE: (_PORT_TYPE, 2, b""),
    }.get(item.key, (address, size, b""))
    flags = _INTERVAL if item.key in RANGED else 0
    values: dict[int, Any] = {}
    if isinstance(item, Dispatch):
        flags, values = flags | _MAP, {6: _VERDICT_TYPE}
    elif item.key in (Key.IDENTITY, Key.FLOW):
        flags, values, hints = flags | _MAP, {6: _CLASS_TYPE, 7: 4}, _NATIVE_VALUE
    if item.key is Key.EXPIRING:
        flags |= _EXPIRING
    if item.key is Key.FLOW:
        flags |= _EXPIRING | FILLED_BY_PACKETS
        values |= {9: {1: _FLOWS}, 11: _FLOW_MILLISECONDS.to_bytes(8)}
    return {3: flags, 4: kind, 5: length, **values, **({13: hints} if hints else {})}


def elements(key: Key, items: Mapping[Any, Any], family: Family, prefix: str) -> Iterable[Element]:
    return items.items() if key is Key.ADDRESS else _elements(key, items, family, prefix)


def _elements(key: Key, items: Mapping[Any, Any], family: Family, prefix: str) -> Iterator[Element]:
    if key is Key.SWITCH and items:
        items = _EVERY_PACKET_TYPE
    for element, value in items.items():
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
        case Key.INTERFACE_AND_ADDRESS, (str(name), bytes(address)):
            return interface_name(name) + address
        case Key.INTERFACE, _:
            return interface_name(element)
    return native(element)
