"""Keeps an earlier version of a block list as its difference from the next one."""

import json

_DIFFERENCE = "difference"


def as_difference(earlier: str, later: str) -> str:
    """Of two stored BlockLists: what stands for the earlier one. That is itself, if shorter."""
    stored = json.loads(earlier)
    old = set(stored["body"]["spec"].pop("addresses").split())
    new = set(_addresses(later))
    # Last, so that `is_difference` need not parse a whole list.
    stored[_DIFFERENCE] = [sorted(old - new), sorted(new - old)]
    return min(json.dumps(stored, separators=(",", ":")), earlier, key=len)


def is_difference(text: str) -> bool:
    return text.endswith("]]}") and _DIFFERENCE in json.loads(text)


def restored(later: str, differences: list[str]) -> str:
    """Steps back from a whole version, by the differences in their order."""
    addresses = set(_addresses(later))
    for text in differences:
        stored = json.loads(text)
        had, lacked = stored.pop(_DIFFERENCE)
        addresses.difference_update(lacked)
        addresses.update(had)
    stored["body"]["spec"]["addresses"] = "\n".join(addresses)
    return json.dumps(stored, separators=(",", ":"))


def _addresses(text: str) -> list[str]:
    return list(json.loads(text)["body"]["spec"]["addresses"].split())
