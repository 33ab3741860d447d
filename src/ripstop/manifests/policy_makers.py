"""Objects of other kinds that visibly make a policy, which Ripstop then cannot judge."""

import re
from collections.abc import Iterator

from ripstop.manifests.fields import Field
from ripstop.manifests.kinds import filters_traffic
from ripstop.manifests.tree import Node, text_at
from ripstop.manifests.yaml_reader import read_trees

_WITH_VALUES = (
    *("HelmRelease", "HelmChart", "HelmChartConfig", "HelmChartInflationGenerator"),
    *("Application", "ApplicationSet", "FluxInstance"),
)
_VALUES_AS_TEXT = ("values", "valuesContent")
_SWITCH = re.compile(r"network[-_]?polic(y|ies)|^netpols?$", re.IGNORECASE)
_ON = ("true", "yes", "on")


def refuse_made_policies(root: Field) -> None:
    """For a kind that is not read."""
    kind, version = root["kind"].text(), root["apiVersion"].text()
    if kind == "CustomResourceDefinition":
        return
    for _, field in root.entries():
        if not field.node:
            continue
        if made := next(filter(None, map(_policy_kind, _mappings(field.node))), None):
            field.unsupported(f"the {made} within this {kind}")
        elif "kyverno.io/" in version and (made := _kyverno(field.node, kind)):
            field.unsupported(f"the {made} that this Kyverno {kind} makes or changes")
        elif kind in _WITH_VALUES and (switch := next(_switches(field.node), None)):
            field.unsupported(f"the policy that {switch} turns on in this {kind}'s values")


def _mappings(node: Node) -> Iterator[Node]:
    if isinstance(node.value, dict):
        yield node
    if not isinstance(node.value, str):
        for child in node.value.values() if isinstance(node.value, dict) else node.value:
            yield from _mappings(child)


def _policy_kind(node: Node) -> str:
    kind = text_at(node, "kind")
    assert isinstance(node.value, dict)
    is_whole = kind and node.value.keys() & {"spec", "specs"}
    return kind if is_whole and filters_traffic(text_at(node, "apiVersion"), kind) else ""


def _kyverno(spec: Node, kind: str) -> str:
    if kind in ("GeneratingPolicy", "MutatingPolicy"):
        return "policy" if re.search("(?i)networkpolic", _all_text(spec)) else ""
    for rule in _mappings(spec):
        assert isinstance(rule.value, dict)
        if rule.value.keys() & {"generate", "mutate"}:
            # A mutation may name its objects only in the rule's match.
            scope = rule.value.get("generate", rule)
            if named := re.search(r"\b\w*(Network|Authorization)Policy\b", _all_text(scope)):
                return named[0]
    return ""


def _all_text(node: Node) -> str:
    if isinstance(node.value, str):
        return node.value
    children = node.value.values() if isinstance(node.value, dict) else node.value
    return "\n".join(map(_all_text, children))


def _switches(node: Node) -> Iterator[str]:
    """The keys among a chart's values that ask for a policy."""
    for mapping in _mappings(node):
        assert isinstance(mapping.value, dict)
        parameter = text_at(mapping, "name")
        if _SWITCH.search(parameter) and text_at(mapping, "value").lower() in _ON:
            yield parameter
        for key, child in mapping.value.items():
            if _SWITCH.search(key) and not key.lower().startswith("disable") and _is_on(child):
                yield key
            elif key in _VALUES_AS_TEXT and isinstance(child.value, str):
                for root in filter(None, (tree.root for tree in read_trees(child.value, ""))):
                    yield from _switches(root)
                    yield from filter(None, map(_policy_kind, _mappings(root)))
            elif re.search(r"(?m)^ *kind: *\w*NetworkPolicy$", _own_text(child)):
                yield key


def _own_text(node: Node) -> str:
    items = node.value if isinstance(node.value, list) else [node]
    return "\n".join(each.value for each in items if isinstance(each.value, str))


def _is_on(node: Node) -> bool:
    if isinstance(node.value, str):
        return node.value.lower() in _ON
    if isinstance(node.value, list):
        return bool(node.value)
    if flags := [node.value[name] for name in ("enabled", "create") if name in node.value]:
        return any(map(_is_on, flags))
    # With no switch, any setting may be what makes the chart write one.
    return any(
        each.value != "false" if isinstance(each.value, str) else _is_on(each)
        for each in node.value.values()
    )
