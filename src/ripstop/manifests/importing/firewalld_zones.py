"""One firewalld zone as a list of rules, in the order in which firewalld judges them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from ripstop.manifests.importing import words
from ripstop.manifests.importing.firewall import (
    MAX_RULES,
    Action,
    Effect,
    Firewall,
    Rule,
    refusal,
    too_many,
)
from ripstop.manifests.importing.firewalld_files import Configuration, Element
from ripstop.manifests.importing.match import ANYTHING, Match, Nets, UnsupportedError, on_nets
from ripstop.manifests.importing.words import ICMP_OF, BadValueError
from ripstop.manifests.problems import quoted
from ripstop.policy.network import PORT_PROTOCOLS

_TARGETS = {"ACCEPT": Action.ALLOW, "DROP": Action.DENY} | dict.fromkeys(
    ("default", "REJECT", "%%REJECT%%"), Action.REJECT
)
_ACTIONS = {"accept": Action.ALLOW, "drop": Action.DENY, "reject": Action.REJECT}
_TRAFFIC = ("service", "port", "source-port", "protocol")
_ICMP = ("icmp-type", "icmp-block")
_LOGGING = ("log", "nflog", "audit")
_MAC = re.compile(r"(?:[0-9A-Fa-f]{2}:){5}[0-9A-Fa-f]{2}")
_REMARKS = ("short", "description")
_READ_APART = ("interface", "source", "forward", "icmp-block-inversion")


class Zones:
    """Reads zones for one IP family."""

    def __init__(self, firewall: Firewall, files: Configuration, version: int) -> None:
        self._firewall, self._files, self._version = firewall, files, version
        self._nets = cache(words.nets)

    def bound_to(self, zone: Element, tag: str) -> list[Match]:
        """The traffic that a zone's sources, or its interfaces, send to it."""
        nets: list[Nets] = []
        names = []
        for element in zone.each(tag):
            with self._reading(element, None):
                if tag == "source":
                    nets.append(self._addresses(element))
                else:
                    names.append(words.interface(element.required("name")))
        if names:
            return [ANYTHING if "*" in names else Match(interfaces=tuple(names))]
        match = on_nets("source", tuple(net for each in nets for net in each))
        return [match] if match else []

    def rules(self, zone: Element) -> list[Rule]:
        """The last one matches anything."""
        if (target := zone.get("target", "default")) not in _TARGETS:
            cure = "use default, ACCEPT, DROP or %%REJECT%%"
            raise refusal(zone.origin, f"{quoted(target)} is not a target", cure)
        inverts = bool(zone.each("icmp-block-inversion"))
        ranked: list[tuple[int, Rule]] = []
        for element in zone.children:
            if element.tag == "rule":
                ranked += self._rich_rule(element)
            elif element.tag in (*_TRAFFIC, "icmp-block"):
                action = Action.ALLOW if element.tag in _TRAFFIC or inverts else Action.REJECT
                with self._reading(element, action):
                    ranked += [(0, rule) for rule in self._rules_of(element, action, ANYTHING)]
            elif element.tag not in _REMARKS + _READ_APART:
                self._lacks(element)
            if len(ranked) > MAX_RULES:
                raise too_many(element.origin)

        def rank(entry: tuple[int, Rule]) -> tuple[int, bool, bool]:
            """At priority 0, denies come first. What is over a rate may meet a plain allow."""
            priority, rule = entry
            return priority, not priority and rule.action is Action.ALLOW, bool(rule.rate)

        rules = [rule for _, rule in sorted(ranked, key=rank)]
        if target in ("default", "ACCEPT"):
            action = Action.REJECT if inverts else Action.ALLOW
            rules.append(Rule(action, Match(ICMP_OF[self._version]), zone.origin))
        return [*rules, Rule(_TARGETS[target], ANYTHING, zone.origin)]

    def _rich_rule(self, element: Element) -> list[tuple[int, Rule]]:
        if (family := element.get("family")) not in ("", "ipv4", "ipv6"):
            raise refusal(element.origin, f"{quoted(family)} is not a family", "use ipv4 or ipv6")
        if family not in ("", f"ipv{self._version}"):
            return []
        known = ("source", "destination", *_TRAFFIC, *_ICMP, *_LOGGING, *_ACTIONS)
        if unknown := [child for child in element.children if child.tag not in known]:
            self._lacks(unknown[0])
            return []
        for child in element.each(*_LOGGING):
            self._firewall.logs(child.origin)
        verdicts, subjects = element.each(*_ACTIONS), element.each(*_TRAFFIC, *_ICMP)
        blocks = bool(element.each("icmp-block"))
        if verdicts[1:] or subjects[1:] or not (verdicts or blocks or element.each(*_LOGGING)):
            cure = "give it one of accept, reject and drop, and at most one service or port"
            raise refusal(element.origin, "firewalld would refuse this rule", cure)
        if not verdicts and not blocks:
            return []
        action = _ACTIONS[verdicts[0].tag] if verdicts else Action.REJECT
        with self._reading(element, action):
            priority = words.number(element.get("priority", "0"), "a priority", -32768, 32767)
            scope: Match | None = ANYTHING
            for end in element.each("source", "destination"):
                negated = end.get("invert").lower() in ("true", "yes")
                nets = self._addresses(end)
                # Even a negated address matches only packets of its own family.
                match = on_nets(end.tag, nets, negated) if nets or family else None
                scope = scope and match and scope & match
            rate = None
            for limit in verdicts[0].each("limit") if verdicts and scope else ():
                if action is not Action.ALLOW:
                    raise UnsupportedError("a rate for all sources together")
                rate = words.rate(limit.required("value"), limit.get("burst", "5"))
                self._firewall.shares_rate(limit.origin)
            if scope:
                rules = [Rule(action, scope, element.origin)]
                rules = self._rules_of(subjects[0], action, scope) if subjects else rules
                return [(priority, rule._replace(rate=rate)) for rule in rules]
        return []

    def _rules_of(self, element: Element, action: Action, scope: Match) -> list[Rule]:
        narrowed = (scope & match for match in self._matches(element, action, set()))
        comment = element.get("name")
        return [Rule(action, match, element.origin, comment) for match in narrowed if match]

    def _matches(self, element: Element, action: Action, seen: set[str]) -> list[Match]:
        if element.tag in ("service", "include"):
            return self._service(element, action, seen)
        if element.tag in _ICMP:
            match = words.icmp(element.required("name"), self._version)
            return [match] if match else []
        if element.tag == "protocol":
            return [Match(words.protocol(element.required("value")))]
        protocol = words.protocol(element.required("protocol"))
        if not element.get("port") and seen:  # So a service names a whole protocol.
            return [Match(protocol)]
        if protocol not in PORT_PROTOCOLS:
            raise UnsupportedError(f"ports of the protocol {quoted(element.get('protocol'))}")
        if not (ranges := words.ports(element.required("port"), "-")):
            return []
        if element.tag == "port":
            return [Match(protocol, ports=ranges)]
        return [Match(protocol, source_ports=ranges)]

    def _service(self, mention: Element, action: Action, seen: set[str]) -> list[Match]:
        name = mention.required("name" if mention.tag == "service" else "service")
        if name in seen:
            return []
        seen.add(name)
        if len(seen) > 100:
            raise refusal(mention.origin, "a service includes over 100 others", "list its ports")
        service = self._files.get("service", name, mention.origin)
        scope: Match | None = ANYTHING
        for destination in service.each("destination"):
            address = destination.get(f"ipv{self._version}")
            scope = on_nets("destination", self._of_this_family(address) if address else ())
        matches = []
        for child in service.children:
            with self._reading(child, action):
                if child.tag == "include":
                    matches += self._matches(child, action, seen)
                elif child.tag in ("port", "source-port", "protocol"):
                    own = self._matches(child, action, seen)
                    matches += filter(None, (scope and scope & match for match in own))
                elif child.tag in ("helper", "module") and action is Action.ALLOW:
                    what = f"the helper that opens further connections for {quoted(name)}"
                    self._firewall.leaves_out(mention.origin, Effect.CLOSES, what)
                elif child.tag not in (*_REMARKS, "destination", "helper", "module"):
                    self._lacks(child)
        return matches

    def _addresses(self, element: Element) -> Nets:
        if element.get("mac") or _MAC.fullmatch(element.get("address")):
            raise UnsupportedError("a match on MAC addresses")
        if not element.get("ipset"):
            return self._of_this_family(element.required("address"))
        ipset = self._files.get("ipset", element.get("ipset"), element.origin)
        expires = any(option.get("name") == "timeout" for option in ipset.each("option"))
        if ipset.get("type") not in ("hash:ip", "hash:net") or expires:
            raise UnsupportedError("IP sets of anything but fixed addresses")
        nets: list[Nets] = []
        for entry in ipset.each("entry"):
            with self._reading(entry, None):
                nets.append(self._of_this_family("".join(entry.text)))
        return tuple(net for each in nets for net in each)

    def _of_this_family(self, text: str) -> Nets:
        return tuple(net for net in self._nets(text) if net.version == self._version)

    def _lacks(self, element: Element) -> None:
        effect = Effect.CLOSES if element.tag in ("masquerade", "forward-port") else Effect.EITHER
        self._firewall.leaves_out(element.origin, effect, f"<{element.tag}>")

    @contextmanager
    def _reading(self, element: Element, action: Action | None) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            self._firewall.leaves_out(element.origin, Effect.of_losing(action), error)
        except BadValueError as error:
            raise refusal(element.origin, *error.args) from None
