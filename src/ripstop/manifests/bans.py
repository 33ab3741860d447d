"""Ripstop's Ban and BlockList."""

from datetime import datetime

from ripstop.manifests.address_list import AddressListError, read_addresses
from ripstop.manifests.fields import Field
from ripstop.manifests.problems import Problem, quoted
from ripstop.manifests.tree import Node
from ripstop.plumbing.clock import timestamp
from ripstop.policy.bans import Ban, Networks
from ripstop.policy.base import Key

_YEARS = range(1970, 9000)


def ban(key: Key, document: Field) -> Ban:
    spec = document["spec"].only("address", "until", "reason")
    address = spec["address"].required("192.0.2.7")
    if len(address.text().strip().splitlines()) > 1:
        address.error("has several lines", "use a BlockList, or a Ban for each")
    networks = _networks(address, address.text())
    return Ban(key, networks, _time(spec["until"]), spec["reason"].text(), origin=document.origin)


def block_list(key: Key, document: Field) -> Ban:
    spec = document["spec"].only("addresses", "reason")
    field = spec["addresses"].required("[192.0.2.7]")
    is_list = field.node and isinstance(field.node.value, list)
    text = "\n".join(item.text() for item in field.items()) if is_list else field.text()
    networks = _networks(field, text)
    if networks:
        # The same addresses make the same object, in whatever order and spelling.
        spec.mapping()["addresses"] = Node(networks.text, field.origin.line)
    return Ban(key, networks, reason=spec["reason"].text(), origin=document.origin)


def _networks(field: Field, text: str) -> Networks:
    if field.is_accounted_for():
        return Networks({})
    try:
        return read_addresses(text)
    except AddressListError as error:
        for line, message, cure in error.lines:
            place = f"line {line} of it: " if line and "\n" in text.strip() else ""
            field.problems.append(Problem(field.origin, field.path, place + message, cure))
        return Networks({})


def _time(field: Field) -> int | None:
    if not (text := field.text().strip()):
        return None
    try:
        time = datetime.fromisoformat(text.upper())
        if time.tzinfo and time.year in _YEARS:
            field.normalize(timestamp(milliseconds := int(time.timestamp()) * 1000))
            return milliseconds
    except ValueError:
        pass
    field.error(f"{quoted(text)} is not a time with a zone", "write it like 2031-01-31T18:00:00Z")
    return None
