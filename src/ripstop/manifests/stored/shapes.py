"""What a document has in common with others."""

import marshal
from dataclasses import fields
from typing import Any


def frozen(data: Any) -> bytes:
    """Several times quicker than JSON. Version 2 writes equal data alike, whatever it shares."""
    return marshal.dumps(data, 2)


def attributes_of(item: Any) -> dict[str, Any]:
    """To make many copies from, for which `dataclasses.replace` is slow."""
    return {each.name: getattr(item, each.name) for each in fields(item)}
