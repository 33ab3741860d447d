"""One-line rules as ordinary policies: one each, named after what it says.

Both tiers pass on what no rule matches, so a rule decides nothing but what it names.
"""

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby, product
from typing import Any

from ripstop.manifests import one_line_words as words
from ripstop.manifests.calico_rules import api_version
from ripstop.manifests.document import Document
from ripstop.manifests.one_line_words import ANYONE, HOSTS, PING, End, Ports
from ripstop.policy.base import Key
from ripstop.policy.network import ICMP_VERSIONS, protocol_name
from ripstop.policy.one_line import DEFAULTS_TIER, RULES_TIER, digest
from ripstop.policy.policies import Direction
from ripstop.policy.selector import Selector

RULE, COMMENT = "ripstop/rule", "ripstop/comment"
TIER_ORDERS = {RULES_TIER: 500_000, DEFAULTS_TIER: 20_000_000}
USUAL_RATE = {"rate": "12/minute", "burst": 6}

_ACTIONS = {"allow": "Allow", "deny": "Deny", "reject": "Reject", "limit": "Allow"}
_CALICO = "projectcalico.org/v3"
_PROTOCOL_NAMES = {"tcp": "TCP", "udp": "UDP", "sctp": "SCTP", "icmp": "ICMP", "icmpv6": "ICMPv6"}


@dataclass(frozen=True)
class OneLineRule:
    action: str
    ports: tuple[Ports, ...] = ()
    source: End = ANYONE
    destination: End = ANYONE
    out: bool = False
    interface: str = ""
    rate: str = ""
    comment: str = ""
    is_default: bool = False
    """It is judged after every other policy."""

    def __post_init__(self) -> None:
        if self.local == HOSTS:
            object.__setattr__(self, "source" if self.out else "destination", ANYONE)

    @property
    def local(self) -> End:
        """The end at which the rule is enforced."""
        return self.source if self.out else self.destination

    @property
    def peer(self) -> End:
        return self.destination if self.out else self.source

    @property
    def selector(self) -> Selector:
        selector = self.local.selector or HOSTS.selector
        assert selector
        return selector

    @property
    def direction(self) -> Direction:
        return Direction.EGRESS if self.out else Direction.INGRESS

    @property
    def admits(self) -> bool:
        return _ACTIONS[self.action] == "Allow"

    @property
    def tier(self) -> str:
        return DEFAULTS_TIER if self.is_default else RULES_TIER

    @property
    def match(self) -> "OneLineRule":
        """Equal for rules that are about the same traffic."""
        return replace(self, action="deny", rate="", comment="")

    @property
    def text(self) -> str:
        parts = ["default"] * self.is_default + [self.action]
        parts += words.ports_as_text(self.ports).split() + ["--out"] * self.out
        values = self.source.text, self.destination.text, self.interface, self.rate
        for option, value in zip(("--from", "--to", "--on", "--rate"), values, strict=True):
            parts += (option, value) if value else ()
        return shlex.join(parts)

    @property
    def key(self) -> Key:
        """Hosts tell by `ripstop-defaults.port-` that a default is not about all traffic."""
        about = re.sub(r"\W+", "-", words.ports_as_text(self.ports))[:20].strip("-") or "all"
        head = "port" if self.is_default and self.ports else self.action
        name = f"{self.tier}.{head}-{about}{'-out' * self.out}-{digest(self.text)}"
        return Key("GlobalNetworkPolicy", "", name)

    def document(self, order: float) -> Document:
        """Raises `ValueError`."""
        if not (rules := list(self._rules())):
            raise ValueError(f"`{self.text}` mixes IPv4 and IPv6, so it can match nothing")
        annotations = {RULE: self.text} | ({COMMENT: self.comment} if self.comment else {})
        body = {
            "apiVersion": api_version(rules),
            "kind": self.key.kind,
            "metadata": {"name": self.key.name, "annotations": annotations},
            "spec": {
                "tier": self.tier,
                "order": int(order) if order == int(order) else order,
                "selector": self.selector.text,
                self.direction.value: rules,
            },
        }
        return Document.from_dict(body, self.text)

    @staticmethod
    def of(document: Document) -> "OneLineRule | None":
        """None for any other object, and for a rule that was edited to say something else."""
        annotations = document.body["metadata"].get("annotations") or {}
        try:
            rule = replace(_read(str(annotations[RULE])), comment=annotations.get(COMMENT, ""))
            made = rule.document(document.body["spec"]["order"])
        except (ValueError, LookupError, TypeError):
            return None
        return rule if made.object == document.object else None

    def _rules(self) -> Iterator[dict[str, Any]]:
        """A rule of Calico's has one protocol, and networks of one family."""
        versions = (4, 6) if self.source.nets or self.destination.nets else (None,)
        groups = [(p, list(group)) for p, group in groupby(self.ports, lambda each: each.protocol)]
        for (protocol, group), version in product(groups or [(0, [])], versions):
            source = _peer(self.source, version, is_local=self.out)
            destination = _peer(self.destination, version, is_local=not self.out)
            is_other_family = version and ICMP_VERSIONS.get(protocol, version) != version
            if source is None or destination is None or is_other_family:
                continue
            rule: dict[str, Any] = {"action": _ACTIONS[self.action]}
            if protocol:
                rule["protocol"] = _PROTOCOL_NAMES.get(protocol_name(protocol), protocol)
            ranges = [each.range for each in group if each.range]
            if ranges and protocol in ICMP_VERSIONS:
                rule["icmp"] = {"type": ranges[0].first}
            elif ranges:
                destination["ports"] = [r.first if r.first == r.last else str(r) for r in ranges]
            more = {"source": source, "destination": destination}
            rule |= {name: value for name, value in more.items() if value}
            if self.interface:
                rule["interfaces"] = [self.interface]
            if self.action == "limit":
                rule["rateLimit"] = {"rate": self.rate} if self.rate else dict(USUAL_RATE)
            yield rule


def _peer(end: End, version: int | None, *, is_local: bool) -> dict[str, Any] | None:
    """None if it has no network of that family."""
    if end.nets:
        nets = [str(net) for net in end.nets if net.version == version]
        return {"nets": nets} if nets else None
    return {"selector": end.selector.text} if end.selector and not is_local else {}


def _read(text: str) -> OneLineRule:
    action, *rest = shlex.split(text.removeprefix("default "))
    out = "--out" in rest
    rest = [word for word in rest if word != "--out"]
    first = next((index for index, word in enumerate(rest) if word.startswith("--")), len(rest))
    options = dict(zip(rest[first::2], rest[first + 1 :: 2], strict=True))
    return OneLineRule(
        action,
        words.ports(" ".join(rest[:first])),
        words.end(options.get("--from", "any")),
        words.end(options.get("--to", "any")),
        out,
        options.get("--on", ""),
        options.get("--rate", ""),
        is_default=text.startswith("default "),
    )


def protection(local: End = ANYONE, *, out: bool = False) -> list[OneLineRule]:
    """Denies what no rule allows, but for ping to the end."""
    if out:
        return [OneLineRule("deny", source=local, out=True, is_default=True)]
    closed = OneLineRule("deny", destination=local, is_default=True)
    return [OneLineRule("allow", PING, destination=local), closed]


def tier_document(name: str) -> Document:
    spec = {"order": TIER_ORDERS[name], "defaultAction": "Pass"}
    body = {"apiVersion": _CALICO, "kind": "Tier", "metadata": {"name": name}, "spec": spec}
    return Document.from_dict(body, "(one-line rules)")


def documents(rules: Iterable[OneLineRule], first_order: float = 1) -> list[Document]:
    """Both tiers, and the rules in this order. Of two equal rules the first is kept."""
    made: dict[Key, Document] = {}
    for index, rule in enumerate(rules):
        made.setdefault(rule.key, rule.document(first_order + index))
    return [*map(tier_document, TIER_ORDERS), *made.values()]
