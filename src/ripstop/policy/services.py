"""Rules that name a Service.

As read, such a rule matches the addresses that the Service's EndpointSlices list.
`expand_services` adds plain rules for the pods that the Service selects, so that files with no
slices in them work too.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from ripstop.policy import labels
from ripstop.policy.base import Key, Lookup, Object
from ripstop.policy.entities import BACKEND_PORT
from ripstop.policy.inventory import Backends, Service
from ripstop.policy.network import PortRange
from ripstop.policy.policies import Rule, RuleHolder
from ripstop.policy.selector import Selector, all_of, equals

Holder = TypeVar("Holder", bound=RuleHolder)


def listed_backends(service: Key) -> Selector:
    return equals(labels.BACKEND_OF, service.path)


def selected_backends(service: Service) -> Selector | None:
    """None for a Service without a selector, whose backends are only ever listed."""
    if not service.selector:
        return None
    return all_of(
        equals(labels.NAMESPACE, service.key.namespace),
        labels.IS_POD,
        *(equals(key, value) for key, value in service.selector.items()),
    )


def service_dependencies(holder: RuleHolder) -> tuple[Key, ...]:
    """The keys that `expand_services` looks up."""
    rules = holder.ingress + holder.egress
    peers = (peer for rule in rules for peer in (rule.source, rule.destination))
    return tuple(dict.fromkeys(peer.service for peer in peers if peer.service))


def in_every_namespace(holder: Holder, objects: Iterable[Object]) -> Holder:
    """In Cilium's rules, a Service with no namespace stands for all the Services of its name."""
    if all(key.namespace for key in service_dependencies(holder)):
        return holder
    known = {
        Key("Service", item.key.namespace, item.service) if isinstance(item, Backends) else item.key
        for item in objects
        if isinstance(item, Service | Backends)
    }

    def each_of(rule: Rule) -> list[Rule]:
        peer, wanted = rule.destination, rule.destination.service
        if not wanted or wanted.namespace:
            return [rule]
        keys = sorted(key for key in known if key.name == wanted.name)
        peers = [replace(peer, selector=listed_backends(key), service=key) for key in keys]
        return [replace(rule, destination=each) for each in peers or [peer]]

    return replace(holder, egress=tuple(each for rule in holder.egress for each in each_of(rule)))


def expand_services(holder: Holder, lookup: Lookup) -> Holder:
    """The policy or profile as it is enforced. In the result, `Peer.service` is only a note."""
    if not service_dependencies(holder):
        return holder

    def expand(rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
        return tuple(
            expanded
            for rule in rules
            for with_source in _sources(rule, lookup)
            for expanded in _destinations(with_source, lookup)
        )

    return replace(holder, ingress=expand(holder.ingress), egress=expand(holder.egress))


def _sources(rule: Rule, lookup: Lookup) -> Iterator[Rule]:
    service = rule.source.service and lookup(rule.source.service)
    if isinstance(service, Service) and (pods := selected_backends(service)):
        yield replace(rule, source=replace(rule.source, selector=pods))
    yield rule


def _destinations(rule: Rule, lookup: Lookup) -> Iterator[Rule]:
    service = rule.destination.service and lookup(rule.destination.service)
    if isinstance(service, Service) and (pods := selected_backends(service)):
        if BACKEND_PORT not in rule.destination.ports:  # Cilium's rule has its own ports.
            destination = replace(rule.destination, selector=pods, not_selector=None)
            yield replace(rule, destination=destination)
            yield rule
            return
        by_protocol: dict[int, list[PortRange | str]] = {}
        for protocol, target, *_ in service.ports:
            if rule.protocol in (None, protocol):
                port = target if isinstance(target, str) else PortRange(target, target)
                by_protocol.setdefault(protocol, []).append(port)
        for protocol, ports in by_protocol.items():
            destination = replace(rule.destination, selector=pods, ports=tuple(ports))
            yield replace(rule, protocol=protocol, destination=destination)
    yield rule
