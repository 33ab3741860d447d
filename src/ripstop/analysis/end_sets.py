"""Sets of ends as an expectation writes them, such as `shop/* except shop/{app=api}`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_network

from ripstop.analysis import addresses
from ripstop.analysis.equivalence import EquivalenceClass
from ripstop.analysis.questions import Questions
from ripstop.analysis.scope import OUTSIDE, is_named
from ripstop.analysis.traffic import Axis, Range
from ripstop.policy import labels
from ripstop.policy.cluster import Cluster
from ripstop.policy.entities import effective_labels
from ripstop.policy.flow import End
from ripstop.policy.possible import NAME, parse_labels
from ripstop.policy.selector import NOTHING, Has, Selector, all_of, any_of, equals, negate
from ripstop.policy.selector_parser import parse_selector

_OUTSIDE_BRACES = r"(?![^{}]*\})"
_EXCEPT = re.compile(rf"\s+except\s+{_OUTSIDE_BRACES}", re.IGNORECASE)
_OR = re.compile(rf"(?:\s*,\s*|\s+or\s+){_OUTSIDE_BRACES}", re.IGNORECASE)
_IN_NAMESPACES = re.compile(r"([\w-]+|\*|\{.*?\})/(\*|\{.*\})")
_IS_A_SET = re.compile(r"(?i)[{=,]|\*$|\s(except|or)\s|^(outside|any)$|[.:].*/\d+$|/.*\*")


def is_set(text: str) -> bool:
    return bool(_IS_A_SET.search(text))


@dataclass
class _Union:
    workloads: Selector = NOTHING
    ends: list[End] = field(default_factory=list)
    ranges: list[Range] = field(default_factory=list)
    """Addresses, whoever has them."""
    has_outside: bool = False
    has_hosts: bool = False

    def holds(self, end: End) -> bool:
        if any(end.name == each.name for each in self.ends):
            return True
        if end.domain:
            return self.has_outside
        places = list(map(addresses.position, end.addresses))
        if any(first <= place <= last for place in places for first, last in self.ranges):
            return True
        if end.is_host:
            return self.has_hosts
        return self.workloads.matches(end.entity.labels) if end.entity else self.has_outside


class EndSet:
    def __init__(self, text: str, cluster: Cluster, questions: Questions) -> None:
        """Raises ValueError."""
        self._cluster, self._questions = cluster, questions
        wanted, *excepted = _EXCEPT.split(text.strip())
        self._wanted, self._excepted = self._union(wanted), self._union(",".join(excepted))
        self.selector = all_of(self._wanted.workloads, negate(self._excepted.workloads))
        """For pods that are not in the files."""
        self.domains = [end.domain for end in self._wanted.ends if end.domain]

    def holds(self, end: End) -> bool:
        return self._wanted.holds(end) and not self._excepted.holds(end)

    def has_only_possible_pods(self) -> bool:
        wanted = self._wanted
        is_of_pods = not (wanted.ends or wanted.ranges or wanted.has_outside)
        return is_of_pods and not any(map(self.holds, self._cluster.workloads.values()))

    def among(self, eq_class: EquivalenceClass) -> Iterator[End]:
        """Its members in one class, or for outside addresses one from each part."""
        yield from filter(self.holds, eq_class.ends[0])
        cuts = self._wanted.ranges + self._excepted.ranges
        axis = Axis(addresses.EVERY_ADDRESS, cuts if eq_class.outside else ())
        parts = (
            addresses.clipped(eq_class.outside, (first, stop - 1))
            for first, stop in zip(axis.edges, axis.edges[1:], strict=False)
        )
        found = []
        for part in parts:
            free = (
                each for each in addresses.examples(part) if each not in self._cluster.services_at
            )
            ends = (self._cluster.end(str(address)) for address in free)
            end = next((end for end in ends if not end.entity and not end.is_host), None)
            found += [end] if end and self.holds(end) else []
        yield from sorted(found, key=lambda end: not addresses.is_routable(end.addresses[0]))

    def _union(self, text: str) -> _Union:
        union = _Union()
        for part in filter(None, _OR.split(text.strip())):
            self._add(union, part)
        return union

    def _add(self, union: _Union, text: str) -> None:
        with suppress(ValueError):
            net = ip_network(text, strict=False)
            if net.num_addresses > 1 or net.network_address not in self._cluster.services_at:
                union.ranges.append(addresses.extent(net))
                return
        if text.lower() in ("*", "any"):
            union.workloads = any_of(union.workloads, Has(labels.NAMESPACE))
            union.has_outside = union.has_hosts = True
        elif text.lower() == OUTSIDE:
            union.has_outside = True
        elif selector := _selector(text):
            union.workloads = any_of(union.workloads, selector)
            union.ends += self._on_host_network(selector)
        elif "*" in text and ("/" in text or text.startswith("host:")):
            known = (*self._cluster.workloads.values(), *self._cluster.hosts.values())
            if not (found := [end for end in known if is_named(end.name, [text])]):
                raise ValueError(f"{text!r} names no workload or host; correct it, or use labels")
            union.ends += found
        else:
            union.ends += self._questions.ends(text)

    def _on_host_network(self, selector: Selector) -> Iterator[End]:
        """No policy's selector matches these, but they are among a namespace's workloads."""
        for pods in self._cluster.directory.by_namespace.values():
            for end, workload in pods:
                if end.is_host and selector.matches(
                    effective_labels(workload, self._cluster.objects.get)
                ):
                    yield end


def _selector(text: str) -> Selector | None:
    if "=" in text and "{" not in text:
        raise ValueError(
            f"{text!r}: write labels in braces, as in shop/{{app=api}} or */{{app=api}}"
        )
    if match := _IN_NAMESPACES.fullmatch(text):
        place, own = match[1], match[2]
    elif text.startswith("{") and text.endswith("}") and not NAME.fullmatch(text):
        place, own = "*", text
    else:
        return None
    if place.startswith(("*", "{")):
        scope = _labelled(place, labels.NAMESPACE_PREFIX)
    else:
        scope = equals(labels.NAMESPACE, place)
    return all_of(Has(labels.NAMESPACE), scope, _labelled(own, ""))


def _labelled(text: str, prefix: str) -> Selector:
    """`*`, `{app=api,tier=web}`, or one of Calico's selectors in braces."""
    inner = "" if text == "*" else text[1:-1]
    if (pairs := parse_labels(inner)) is not None:
        return all_of(*(equals(prefix + key, value) for key, value in pairs.items()))
    try:
        return parse_selector(inner, prefix=prefix)
    except ValueError as error:
        raise ValueError(f"{text} holds neither labels nor a selector: {error}") from None
