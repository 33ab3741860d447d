"""Namespaces' policies. Each distinct rule, and each distinct rest of a policy, is read once.

It is read as if in a namespace that cannot be written, whose place each policy's own then takes.
"""

from typing import Any

from ripstop.manifests import values
from ripstop.manifests.document import object_from_json
from ripstop.manifests.fields import Field
from ripstop.manifests.scoping import in_namespace
from ripstop.manifests.stored.shapes import attributes_of, frozen
from ripstop.manifests.tree import from_data
from ripstop.plumbing.sharing import shared
from ripstop.policy.base import Key, Origin
from ripstop.policy.labels import Labels
from ripstop.policy.policies import Direction, Peer, Policy, Rule
from ripstop.policy.selector import And, Not, Or, Selector, all_of, any_of, negate

_ANY_NAMESPACE = "\0"
# The first is that name in JSON. A Service's key also holds the namespace.
_READ_IN_FULL = "\\u0000", '"services"'
_NAMING = "name", "namespace"
_Attributes = dict[str, Any]


class PolicyReader:
    def __init__(self) -> None:
        self._shapes: dict[bytes, _Attributes] = {}
        # What a written rule is lowered to, and those of its peers that name the namespace.
        self._rules: dict[bytes, list[tuple[_Attributes, dict[str, _Attributes]]]] = {}

    def read(self, text: str, stored: dict[str, Any]) -> Policy | None:
        body = stored["body"]
        if any(map(text.__contains__, _READ_IN_FULL)):
            return None
        root = Field(from_data({each: body["metadata"].pop(each) for each in _NAMING}), "", [])
        name, namespace = values.name(root["name"]), values.namespace(root["namespace"])
        if root.problems or not (name and namespace):
            return None
        (file, line), lines = stored.pop("origin"), stored.pop("lines", {})
        origin = Origin(shared(str(file)), int(line))
        written: dict[Direction, list[bytes]] = {}
        for way in Direction:
            if rules := body["spec"].get(way):
                written[way] = [frozen([body["apiVersion"], way.value, each]) for each in rules]
                body["spec"][way] = True
        shape = frozen(stored)
        is_known = all(rule in self._rules for rules in written.values() for rule in rules)
        if not (is_known and shape in self._shapes) and not self._learn(text, shape, written):
            return None
        attributes = _moved(self._shapes[shape], namespace)
        attributes |= {"key": Key(attributes["key"].kind, namespace, name), "origin": origin}
        for way, rules in written.items():
            attributes[way] = tuple(self._rules_in(namespace, rules, origin, lines.get(way, {})))
        return Policy(**attributes)

    def _learn(self, text: str, shape: bytes, written: dict[Direction, list[bytes]]) -> bool:
        policy = object_from_json(text, _ANY_NAMESPACE)
        if not isinstance(policy, Policy) or policy.unused_rules:
            return False
        for way in Direction:
            # A rule that is ignored in this policy may count in another.
            if len({rule.number for rule in policy.rules(way)}) != len(written.get(way, ())):
                return False
        self._shapes[shape] = attributes_of(policy)
        for way, rules in written.items():
            lowered: dict[int, list[tuple[_Attributes, dict[str, _Attributes]]]] = {}
            for rule in policy.rules(way):
                lowered.setdefault(rule.number, []).append((attributes_of(rule), _scoped(rule)))
            self._rules |= {rules[number - 1]: each for number, each in lowered.items()}
        return True

    def _rules_in(
        self, namespace: str, written: list[bytes], origin: Origin, lines: dict[str, int]
    ) -> list[Rule]:
        rules = []
        for number, each in enumerate(written, start=1):
            line = int(lines.get(str(number), origin.line))
            place: _Attributes = {"number": number, "origin": Origin(origin.file, line)}
            for attributes, peers in self._rules[each]:
                own = attributes | place
                for side, peer in peers.items():
                    own[side] = Peer(**_moved(peer, namespace))
                rules.append(Rule(**own))
        return rules


def _scoped(rule: Rule) -> dict[str, _Attributes]:
    peers = {"source": rule.source, "destination": rule.destination}
    return {side: attributes_of(peer) for side, peer in peers.items() if peer.selector}


def _moved(attributes: _Attributes, namespace: str) -> _Attributes:
    """Of a policy or a peer. In a namespace, a peer has no `not_selector`."""
    texts = attributes["written"].items()
    return attributes | {
        "selector": _confined(attributes["selector"], namespace),
        "written": Labels({key: text.replace(_ANY_NAMESPACE, namespace) for key, text in texts}),
    }


def _confined(selector: Selector, namespace: str) -> Selector:
    if _ANY_NAMESPACE not in selector.text:
        return selector
    if isinstance(selector, (And, Or)):
        join = all_of if isinstance(selector, And) else any_of
        return join(*[_confined(each, namespace) for each in selector.operands])
    if isinstance(selector, Not):
        return negate(_confined(selector.operand, namespace))
    return in_namespace(namespace)
