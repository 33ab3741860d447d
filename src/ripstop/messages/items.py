"""The key and the order of dataplane messages.

An item's key is the encoded message that removes it, so a key can be sent as the removal.
"""

from ripstop.messages.dataplane_pb2 import ToDataplane

# Each kind of thing with the field that names it, ordered so that references point backwards.
_NAMING_FIELD = {
    "ipset": "id",
    "policy": "id",
    "profile": "id",
    "workload_endpoint": "id",
    "host_endpoint": "id",
    "pool": "id",
    "host": "hostname",
    "route": "dst",
}
_RANK = {kind: rank for rank, kind in enumerate(_NAMING_FIELD)}


def _payload_and_kind(message: ToDataplane) -> tuple[str, str]:
    payload = message.WhichOneof("payload") or ""
    kind = payload.removesuffix("_remove").removesuffix("_update").removesuffix("_delta")
    return payload, kind


def is_item(message: ToDataplane) -> bool:
    """False for the messages that are about no one thing, and for those of a later release."""
    return _payload_and_kind(message)[1] in _NAMING_FIELD


def is_removal(message: ToDataplane) -> bool:
    return _payload_and_kind(message)[0].endswith("_remove")


def key_of(message: ToDataplane) -> bytes:
    payload, kind = _payload_and_kind(message)
    field = _NAMING_FIELD[kind]
    name = getattr(getattr(message, payload), field)
    removal = ToDataplane(**{f"{kind}_remove": {field: name}})  # type: ignore[arg-type]
    return removal.SerializeToString(deterministic=True)


def rank_of(message: ToDataplane) -> int:
    """Updates in rising rank, then removals in falling rank, leave no reference dangling."""
    return _RANK[_payload_and_kind(message)[1]]
