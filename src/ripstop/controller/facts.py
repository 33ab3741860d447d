"""The facts that hosts report, as the model's. Every live `Cluster` gets them from here."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from ipaddress import ip_address, ip_network

from ripstop.messages import feed_pb2 as pb
from ripstop.messages.admin_pb2 import NodeStatus
from ripstop.policy.facts import Encrypted, HostFacts, Listener, Login
from ripstop.policy.failsafes import DEFAULT_FAILSAFES, NEIGHBOUR_DISCOVERY, Failsafe
from ripstop.policy.network import MAX_PORT, TCP, UDP
from ripstop.policy.policies import Direction

_UNKNOWN = HostFacts(
    DEFAULT_FAILSAFES, problem="its agent has not reported its sockets or settings"
)


def facts_of(nodes: Iterable[NodeStatus]) -> dict[str, HostFacts]:
    return {node.name: _of_node(node) for node in nodes}


def _of_node(node: NodeStatus) -> HostFacts:
    facts = _UNKNOWN
    # One host's nonsense must not keep anybody from asking about the others.
    with suppress(ValueError):
        facts = read_facts(node.facts) if node.HasField("facts") else _UNKNOWN
    if facts is not _UNKNOWN and not node.live:
        facts = replace(facts, logins=(), problem="it is silent, so this is what it last reported")
    elif not facts.problem and not node.healthy:
        facts = replace(facts, problem=f"it may not enforce its policy: {node.health_report}")
    return replace(facts, addresses=tuple(map(ip_address, node.addresses)))


def read_facts(message: pb.HostFacts) -> HostFacts:
    """Raises ValueError."""
    return HostFacts(
        (*map(_failsafe, message.failsafes), *NEIGHBOUR_DISCOVERY),
        routes=frozenset(message.routes),
        audits=message.audits,
        drops_workloads=message.drops_workloads,
        interfaces={ip_address(text): name for text, name in sorted(message.interfaces.items())},
        listeners=tuple(map(_listener, message.listeners)),
        logins=tuple(map(_login, message.logins)),
        hits=dict(message.hits),
        container_networks=frozenset(map(ip_network, message.container_networks)),
        problem=message.problem,
        encrypted=_encrypted(message.encryption) if message.encryption.is_required else None,
    )


def _encrypted(message: pb.EncryptionReport) -> Encrypted:
    return Encrypted(
        frozenset(map(ip_address, message.unlisted_addrs)),
        frozenset(message.clear_ports),
        frozenset(message.unreached),
        has_key=bool(message.keys),
    )


def _failsafe(message: pb.Failsafe) -> Failsafe:
    return Failsafe(
        Direction.INGRESS if message.is_inbound else Direction.EGRESS,
        _protocol(message.protocol),
        _port(message.port),
        ip_network(message.net) if message.net else None,
        message.is_ssh,
    )


def _listener(message: pb.Listener) -> Listener:
    target = message.forwards_to_address
    return Listener(
        _protocol(message.protocol),
        ip_address(message.address),
        _port(message.port),
        message.is_dual_stack,
        message.process,
        message.pid,
        message.container,
        (ip_address(target), _port(message.forwards_to_port)) if target else None,
        message.serves,
    )


def _login(message: pb.Login) -> Login:
    source, address = ip_address(message.source), ip_address(message.address)
    return Login(message.user, source, message.source_port, address, _port(message.port))


def _protocol(number: int) -> int:
    if number not in (TCP, UDP):
        raise ValueError(f"{number} is not TCP or UDP")
    return number


def _port(number: int) -> int:
    if not 0 < number <= MAX_PORT:
        raise ValueError(f"{number} is not a port")
    return number
