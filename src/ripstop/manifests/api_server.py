"""Forms that Ripstop reads, but that a Kubernetes API server rejects."""

import re
from collections.abc import Iterator

from ripstop.manifests.kinds import KINDS
from ripstop.manifests.problems import Problem, quoted
from ripstop.manifests.tree import Node, text_at
from ripstop.policy.base import Origin

_KINDS = {
    kind.written.lower(): kind
    for kind in KINDS.values()
    if not re.search("calico|ripstop|cilium", kind.api_versions[0])
}
_FIELDS = {
    name.lower(): name
    for name in (
        *("apiVersion", "kind", "metadata", "name", "namespace", "labels", "spec", "podSelector"),
        *("namespaceSelector", "matchLabels", "matchExpressions", "key", "operator", "values"),
        *("policyTypes", "ingress", "egress", "from", "to", "ports", "port", "endPort"),
        *("protocol", "ipBlock", "cidr", "except", "subject", "priority", "tier", "action"),
        *("namespaces", "pods", "nodes", "networks", "domainNames", "portNumber", "portRange"),
        *("namedPort", "start", "end", "protocols", "tcp", "udp", "sctp", "destinationPort"),
        *("destinationNamedPort", "number", "range", "annotations"),
    )
}
_WORDS = {
    "protocol": {
        "tcp": "TCP",
        "udp": "UDP",
        "sctp": "SCTP",
        "6": "TCP",
        "17": "UDP",
        "132": "SCTP",
    },
    **{
        field: {word.lower(): word for word in words}
        for field, words in (
            ("policyTypes", ("Ingress", "Egress")),
            ("operator", ("In", "NotIn", "Exists", "DoesNotExist")),
            ("action", ("Allow", "Accept", "Deny", "Pass")),
            ("tier", ("Admin", "Baseline")),
        )
    },
}
_NUMBERS = ("port", "endPort", "containerPort", "targetPort", "priority", "start", "end", "number")
_LABEL_MAPS = ("labels", "matchLabels", "nodeSelector")
# What the YAML 1.1 of kubectl takes for a boolean or a number.
_NOT_TEXT = re.compile(
    r"[yYnN]|[Yy]es|YES|[Nn]o|NO|[Tt]rue|TRUE|[Ff]alse|FALSE|[Oo]n|ON|[Oo]ff|OFF"
    r"|[-+]?(\d[\d_]*(\.\d*)?|\.\d+)([eE][-+]?\d+)?|0x[\da-fA-F]+|0o[0-7]+|0b[01]+"
)
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_DNS_LABEL}(\.{_DNS_LABEL})*"
_LABEL_PART = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = re.compile(rf"({_SUBDOMAIN}/)?{_LABEL_PART}")
_LABEL_VALUE = re.compile(f"({_LABEL_PART})?", re.ASCII)
_PORT_NAME = re.compile(rf"(?!.{{16}}|.*--){_DNS_LABEL}")
_LABEL_CURE = "use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"

_Found = Iterator[tuple[Node, str, str, str]]
"""The node, its path, what is rejected, and the cure."""


def rejected_forms(root: Node, file: str) -> list[Problem]:
    """Call it before the object is read, which corrects most of these."""
    version, name = text_at(root, "apiVersion"), text_at(root, "kind")
    kind = _KINDS.get(name.strip().lower())
    if not kind or "calico" in version.lower():
        return []
    found = list(_walk(root, "", "", kind.strict))
    if version != kind.api_versions[0] or name != kind.written:
        cure = f"write {kind.api_versions[0]} and {kind.written}"
        found.append((root, "apiVersion", f"{name} in {version}", cure))
    for field, pattern in (("name", _SUBDOMAIN), ("namespace", _DNS_LABEL)):
        text = text_at(root, "metadata", field)
        if text and not re.fullmatch(_DNS_LABEL if name == "Namespace" else pattern, text):
            cure = "use lower-case letters, digits and '-'"
            found.append((root, f"metadata.{field}", quoted(text), cure))
    return [
        Problem(Origin(file, node.line), path, f"an API server rejects {what}", cure)
        for node, path, what, cure in found
    ]


def _walk(node: Node, name: str, path: str, strict: bool) -> _Found:
    if isinstance(node.value, str):
        if not node.is_null and (found := _scalar(name, node.value, node.plain)):
            yield node, path, *found
    elif isinstance(node.value, list):
        if name == "policyTypes" and len(node.value) > 2:
            yield node, path, "more than two types", "name each direction once"
        for index, item in enumerate(node.value):
            yield from _walk(item, name, f"{path}[{index}]", strict)
    elif name in _LABEL_MAPS or (name == "selector" and _is_flat(node.value)):
        for key, value in node.value.items():
            if not _LABEL_KEY.fullmatch(key):
                yield value, f"{path}.{key}", f"the label key {quoted(key)}", _LABEL_CURE
            yield from _walk(value, "values", f"{path}.{key}", strict)
    elif name not in ("annotations", "status", "managedFields", "strategy", "volumes"):
        for key, value in node.value.items():
            inner = f"{path}.{key}" if path else key
            if strict and (proper := _FIELDS.get(key.lower(), key)) != key:
                yield value, inner, "this letter case", f"write {proper}"
            yield from _walk(value, key, inner, strict)


def _is_flat(entries: dict[str, Node]) -> bool:
    return all(isinstance(each.value, str) for each in entries.values())


def _scalar(name: str, text: str, plain: bool) -> tuple[str, str] | None:
    if name in _WORDS and (word := _WORDS[name].get(text.strip().lower(), text)) != text:
        return quoted(text), f"write {word}"
    if name in _NUMBERS and text.strip().isdigit():
        return None if plain else (f"the number {text} in quotes", "remove the quotes")
    if (
        name in ("port", "targetPort")
        and re.search("[A-Za-z]", text)
        and not _PORT_NAME.fullmatch(text)
    ):
        return f"the port name {quoted(text)}", "use at most 15 lower-case letters, digits and '-'"
    if name in ("cidr", "except", "networks") and "/" not in text:
        return "an address with no prefix length", f"write {text}/{128 if ':' in text else 32}"
    if name in ("values", "name", "namespace") and plain and _NOT_TEXT.fullmatch(text):
        return f"{text} with no quotes, which is not text", f'write "{text}"'
    if name == "values" and not _LABEL_VALUE.fullmatch(text):
        return f"the label value {quoted(text)}", _LABEL_CURE
    if name == "key" and not _LABEL_KEY.fullmatch(text):
        return f"the label key {quoted(text)}", _LABEL_CURE
    return None
