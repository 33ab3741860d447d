"""The state of a cluster's encryption."""

from collections import defaultdict
from collections.abc import Iterator

from ripstop.analysis.wording import some_of
from ripstop.messages.admin_pb2 import StatusResponse
from ripstop.plumbing.clock import timestamp
from ripstop.plumbing.text import printable

_STATES = {
    "off": "off",
    "on": "on",
    "turning on": "turning on; clear text still passes",
    "turning off": "turning off",
    "rotating": "on, and rotating its keys",
}


def state(status: StatusResponse) -> str:
    found = status.encryption
    if not found.phase:
        return "on" if found.is_wanted else "off"
    if not found.is_wanted:
        return "turning off"
    return "rotating" if found.is_required else "turning on"


def is_settled(status: StatusResponse) -> bool:
    return not status.encryption.phase and not _waiting(status)


def _waiting(status: StatusResponse) -> list[tuple[str, str]]:
    if status.HasField("encryption"):
        return [(each.host, each.reason) for each in status.encryption.waiting]
    reason = "it encrypts still, as an earlier controller told it; turn encryption on or off"
    return [(node.name, reason) for node in status.nodes if node.facts.encryption.is_required]


def summary(status: StatusResponse) -> Iterator[str]:
    """Hosts with the same trouble share a line."""
    alike: dict[str, list[str]] = defaultdict(list)
    for host, reason in _waiting(status):
        alike[reason].append(host)
    ending = "" if not alike else ", and waits for:" if status.encryption.phase else ", but:"
    yield f"encryption is {_STATES[state(status)]}{ending}"
    for reason, hosts in alike.items():
        yield printable(f"  {some_of(hosts)}: {reason}" if any(hosts) else f"  {reason}")


def details(status: StatusResponse) -> Iterator[str]:
    found = status.encryption
    if found.phase and found.waiting:
        back = "; `ripstop encryption off` calls it off" * (state(status) == "turning on")
        yield f"the change goes on by itself once that is mended{back}"
    if state(status) == "on":
        due = timestamp(found.keyed_ms + found.rotate_every_ms)
        yield f"the keys are from {timestamp(found.keyed_ms)}, and rotate at {due}"
    if ports := ", ".join(map(str, found.store_ports)):
        yield f"the tunnel leaves out etcd's TCP ports: {ports}"
    if unlisted := _unlisted(status):
        yield "the tunnel leaves out these addresses, which are in no pool and no expectedIPs:"
        yield from (printable(f"  {host}: {some_of(each)}") for host, each in unlisted.items())


def _unlisted(status: StatusResponse) -> dict[str, list[str]]:
    found = ((node.name, node.facts.encryption.unlisted_addrs) for node in status.nodes)
    return {name: list(addresses) for name, addresses in found if addresses}


def as_json(status: StatusResponse) -> dict[str, object]:
    found = status.encryption
    return {
        "state": state(status),
        "phase": found.phase or None,
        "waiting": [{"host": host or None, "reason": why} for host, why in _waiting(status)],
        "keys_made": found.keyed_ms / 1000 if found.is_required else None,
        "rotate_every_s": found.rotate_every_ms / 1000 if found.is_wanted else None,
        "unlisted_addresses": _unlisted(status),
        "etcd_ports": list(found.store_ports),
    }
