"""Documents back to YAML."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

# PyYAML quotes what it would itself read as another type. Kubernetes also takes these.
_AMBIGUOUS = re.compile(r"[yYnN]|[-+]?[0-9.][0-9a-fA-FoOxX_.+-]*")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        needs_quotes = _AMBIGUOUS.fullmatch(text) and text.count(".") < 2
        style = "'" if needs_quotes else None if text.isprintable() else '"'
        if text.endswith("\n") and text.replace("\n", "").isprintable():
            style = "|"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


class _CompactDumper(_Dumper):
    def represent_items(self, items: list[Any]) -> yaml.SequenceNode:
        is_flat = not any(isinstance(item, dict | list) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_flat)


_Dumper.add_representer(str, _Dumper.represent_text)
_CompactDumper.add_representer(list, _CompactDumper.represent_items)


def to_yaml(bodies: Iterable[dict[str, Any]], compact: bool = False) -> str:
    """`compact` puts each innermost list on one line."""
    dumper = _CompactDumper if compact else _Dumper
    return yaml.dump_all(bodies, Dumper=dumper, sort_keys=False, allow_unicode=True, width=1000)
