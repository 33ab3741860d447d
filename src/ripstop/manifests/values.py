"""The values that many kinds share: names, labels, addresses, ports and domains."""

import re
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network

from ripstop.manifests.fields import Field
from ripstop.manifests.problems import TEMPLATE, quoted
from ripstop.plumbing.sharing import shared
from ripstop.policy.labels import NO_LABELS, Labels, shared_labels
from ripstop.policy.network import MAX_PORT, SCTP, TCP, UDP, Address, Network

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,252}")
_PROFILE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,320}")
_NAMESPACE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")
_LABEL_KEY = re.compile(r"[A-Za-z0-9_./-]{1,512}")
_LABEL_VALUE = re.compile(r"[A-Za-z0-9_.-]*")
_HOST_INTERFACE = re.compile(r"(?!\.\.?$)[A-Za-z0-9_.][A-Za-z0-9_.+-]{0,126}(?<!\+)")
_INTERFACE = re.compile(r"(?!\.\.?$)[A-Za-z0-9_.][A-Za-z0-9_.-]{0,14}")
_MAC = re.compile(r"[0-9A-Fa-f]{2}([:-][0-9A-Fa-f]{2}){5}")
_IPV4 = re.compile(r"((0|[1-9][0-9]{0,2})\.){3}(0|[1-9][0-9]{0,2})")
_CIDR = re.compile(r"[0-9A-Fa-f.:]{2,45}(/[0-9]{1,3})?")
_DOMAIN = re.compile(r"(?!.{255})(?!.*\*.*\*)((\*|[\w-]+)\.)*(\*|[\w-]+)\.?", re.ASCII)
_PORT_NAME = re.compile(r"(?=.*[A-Za-z])[A-Za-z0-9_.-]{1,63}")
_CHARACTERS = "letters, digits, '-', '_' and '.'"


def name(field: Field) -> str:
    return field.matching(_NAME, "a valid name", f"use at most 253 {_CHARACTERS}")


def namespace(field: Field) -> str:
    cure = "use at most 63 letters, digits and '-'"
    return shared(field.matching(_NAMESPACE, "a namespace", cure))


def profiles(field: Field) -> tuple[str, ...]:
    cure = f"use {_CHARACTERS}"
    names = (item.matching(_PROFILE_NAME, "a profile's name", cure) for item in field.items())
    return shared(tuple(names))


def interface(field: Field) -> str:
    return field.matching(_INTERFACE, "an interface name", f"use at most 15 {_CHARACTERS}")


def host_interface(field: Field) -> str:
    """A name or an altname. One that ends in '+' would be taken for iptables' wildcard."""
    cure = f'use at most 127 {_CHARACTERS}, or "*" for all interfaces'
    return field.matching(_HOST_INTERFACE, "an interface name", cure)


def mac(field: Field) -> str:
    text = field.matching(_MAC, "a MAC address", "write it like ca:fe:1d:52:bb:e9")
    return text.lower().replace("-", ":")


def label_key(key: str, field: Field) -> str:
    if not _LABEL_KEY.fullmatch(key):
        field.error(f"{quoted(key)} is not a label key", f"use '/', {_CHARACTERS}")
    return key


def selected_value(field: Field) -> str:
    """A label value in a Kubernetes selector, where `*` or `a,b` is a mistake."""
    return field.matching(_LABEL_VALUE, "a label value", f"use {_CHARACTERS}, with no wildcard")


def labels(field: Field) -> Labels:
    result = {}
    for key, entry in field.entries():
        value = result[label_key(key, entry)] = entry.text()
        if not value.isprintable() or value != value.strip() or TEMPLATE.search(value):
            entry.error(f"{quoted(value)} is not a label value", f"use {_CHARACTERS}")
    return shared_labels(result) if result else NO_LABELS


def selected_labels(field: Field) -> Labels:
    return Labels({label_key(key, entry): selected_value(entry) for key, entry in field.entries()})


def network(field: Field) -> Network | None:
    """A bare address is a network of one, and host bits are dropped."""
    text = field.text().strip()
    try:
        if _CIDR.fullmatch(text):
            return (IPv6Network if ":" in text else IPv4Network)(text, strict=False)
    except ValueError:
        pass
    cure = "write it like 10.0.0.0/8, 10.1.2.3 or fd00::/64, with no leading zeros"
    field.error(f"{quoted(text)} is not an address or CIDR", cure)
    return None


def networks(field: Field) -> tuple[Network, ...]:
    return tuple(net for item in field.items() if (net := network(item)))


def address(field: Field) -> Address | None:
    text = field.text().strip()
    bare = text.removesuffix("/128" if ":" in text else "/32")
    try:
        if _IPV4.fullmatch(bare):
            return IPv4Address(bytes(map(int, bare.split("."))))  # twice as quick as from text
        if _CIDR.fullmatch(bare):
            return IPv6Address(bare)
    except ValueError:
        pass
    field.error(f"{quoted(text)} is not a single address", "write it like 10.1.2.3 or fd00::1")
    return None


def addresses(fields: list[Field]) -> tuple[Address, ...]:
    found = [each for field in fields if (each := address(field))]
    return tuple(dict.fromkeys(found) if len(found) > 1 else found)


def domains(field: Field) -> tuple[str, ...]:
    cure = "write it like api.example.com or *.example.com"
    found = [item.matching(_DOMAIN, "a domain", cure) for item in field.items()]
    return tuple(domain.lower().rstrip(".") for domain in found)


def port(field: Field) -> int:
    return field.integer(1, MAX_PORT) or 0


def port_or_name(field: Field) -> int | str:
    """Kubernetes' form, in which a name has a letter."""
    text = (field.scalar() or "").strip()
    if _PORT_NAME.fullmatch(text) and text.lower() not in ("true", "false"):
        return field.text().strip()
    if re.fullmatch(r"[0-9]+ ?[-:] ?[0-9]+", text):
        field.error(f"{quoted(text)} is not one port", "give a range as port and endPort")
    return port(field)


def port_protocol(field: Field) -> int:
    options = {"TCP": TCP, "UDP": UDP, "SCTP": SCTP}
    text = field.scalar() or ""
    return int(text) if text in map(str, options.values()) else field.choice(options, TCP)
