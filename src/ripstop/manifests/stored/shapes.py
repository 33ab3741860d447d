"""What a document has in common with others."""

from dataclasses import fields
from typing import Any

import msgspec

frozen = msgspec.json.Encoder().encode


def attributes_of(item: Any) -> dict[str, Any]:
    """To make many copies from, for which `dataclasses.replace` is slow."""
    return {each.name: getattr(item, each.name) for each in fields(item)}
