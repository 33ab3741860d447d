"""Rules that go by a Service's port or address, which policy never sees."""

from collections import defaultdict
from collections.abc import Iterator

from ripstop.analysis.bitsets import members
from ripstop.analysis.warnings.context import CheckContext, admits_port
from ripstop.analysis.warnings.findings import Code, Finding
from ripstop.policy.backends import selected_by, target_port
from ripstop.policy.base import Key
from ripstop.policy.inventory import Service, ServicePort, Workload
from ripstop.policy.network import PortRange, protocol_name
from ripstop.policy.policies import Action, Direction, Policy, Rule, RuleHolder

_Translation = tuple[Service, ServicePort, int, Workload]


def service_ports(context: CheckContext) -> Iterator[Finding]:
    translated = _translations(context)
    for holder, direction, rule in context.rules() if translated else ():
        if (
            rule.action is not Action.ALLOW
            or not rule.destination.ports
            or rule.destination.service
        ):
            continue
        for index in members(_destinations(context, holder, direction, rule)):
            for service, port, target, workload in translated.get(context.entities[index].key, ()):
                names = [name for name, *own in workload.ports if own == [port.protocol, target]]
                is_named = PortRange(port.port, port.port) in rule.destination.ports
                alike = (each for each in holder.rules(direction) if each.action is Action.ALLOW)
                if (
                    is_named
                    and admits_port(rule, port.protocol, port.port)
                    and not any(admits_port(each, port.protocol, target, names) for each in alike)
                ):
                    yield Finding(
                        rule.origin,
                        Code.SERVICE_PORT,
                        f"{direction} rule {rule.number} of {holder.key} opens "
                        f"{protocol_name(port.protocol)}/{port.port}, the port of {service.key}, "
                        f"but policy sees its target port {target}",
                        f"open port {target} in its place",
                    )


def _translations(context: CheckContext) -> dict[Key, list[_Translation]]:
    """By workload, the ports of Services at which it is not known to listen itself."""
    found: dict[Key, list[_Translation]] = defaultdict(list)
    served: dict[Key, set[tuple[int, int]]] = defaultdict(set)
    for service in context.cluster.objects.values():
        if isinstance(service, Service) and not service.is_headless:
            for _, workload in selected_by(context.cluster, service):
                served[workload.key].update(each[1:] for each in workload.ports)
                for port in service.ports:
                    if target := target_port(workload, port):
                        served[workload.key].add((port.protocol, target))
                        found[workload.key].append((service, port, target, workload))
    return {
        key: [each for each in items if (each[1].protocol, each[1].port) not in served[key]]
        for key, items in found.items()
    }


def _destinations(
    context: CheckContext, holder: RuleHolder, direction: Direction, rule: Rule
) -> int:
    selector = rule.destination.selector
    selected = context.index.select(selector) if selector else 0
    if direction is Direction.EGRESS:
        return selected
    subjects = context.subjects(holder) if isinstance(holder, Policy) else 0
    return subjects & selected if selector else subjects


def cluster_ips(context: CheckContext) -> Iterator[Finding]:
    services = context.cluster.services_at
    for holder, direction, rule in context.rules() if services else ():
        for net in rule.destination.nets:
            if net.num_addresses == 1 and (service := services.get(net.network_address)):
                yield Finding(
                    rule.origin,
                    Code.CLUSTER_IP,
                    f"{direction} rule {rule.number} of {holder.key} names {net.network_address}, "
                    f"the address of {service.key}, but policy sees a backend's address",
                    "select the Service's pods by their labels",
                )
