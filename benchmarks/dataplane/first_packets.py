"""What the first packet of a UDP flow costs, from the client's socket to the server's."""

import ctypes
import itertools
import random
import socket
import struct
import time
from collections.abc import Sequence

from benchmarks.beside_felix import cluster
from benchmarks.beside_felix.cluster import OPEN_PORT, Cluster, Manifest
from benchmarks.beside_felix.host import Flow, Host
from ripstop.manifests import Document
from ripstop.policy import Cluster as Model
from ripstop.policy import explain
from ripstop.policy.selector_parser import parse_selector

_BURST = 32
_EVALUATED = 100
_MESSAGE = struct.Struct("PIPNPNi4xI4x")
_VECTOR = struct.Struct("PN")
_libc = ctypes.CDLL(None, use_errno=True)


def policies_on_server(shape: Cluster) -> list[Manifest]:
    labels = shape.local_endpoint(0)["metadata"]["labels"]
    return [p for p in shape.policies if parse_selector(p["spec"]["selector"]).matches(labels)]


def candidate_flows(shape: Cluster, count: int) -> list[Flow]:
    """Each from a client of a rule that allows it, picked evenly from all tiers. No two are alike.

    An earlier rule may deny some. With negated rules, all go to the last policy's port.
    """
    rng, server = random.Random(0), cluster.local_address(0)
    clients = list(map(cluster.remote_address, range(shape.remote)))
    if shape.kind.is_negated:
        return [Flow(client, server, OPEN_PORT) for client in rng.sample(clients, len(clients))]
    labels = [shape.remote_endpoint(n)["metadata"]["labels"] for n in range(shape.remote)]
    rules = [
        (rule["source"]["selector"], rule["destination"]["ports"])
        for policy in policies_on_server(shape)
        for rule in policy["spec"]["ingress"]
        if (rule["action"], rule.get("protocol")) == ("Allow", "UDP")
        and "selector" in rule["source"]
    ]
    if not rules:
        raise ValueError("no rule lets a client reach the first endpoint: give more --policies")
    members = _members({selector for selector, _ in rules}, labels)
    flows: dict[Flow, None] = {}
    for selector, ports in rng.choices(rules, k=count):
        if members[selector]:
            first, _, last = str(rng.choice(ports)).partition(":")
            port = rng.choice((int(first), int(last or first)))
            flows[Flow(clients[rng.choice(members[selector])], server, port)] = None
    return list(flows)


def _members(selectors: set[str], labels: list[dict[str, str]]) -> dict[str, list[int]]:
    alike: dict[tuple[tuple[str, str], ...], list[int]] = {}
    for number, each in enumerate(labels):
        alike.setdefault(tuple(each.items()), []).append(number)
    members = {}
    for text in selectors:
        selector = parse_selector(text)
        members[text] = [
            n for each in alike.values() if selector.matches(labels[each[0]]) for n in each
        ]
    return members


def allowed_flows(shape: Cluster, flows: list[Flow], hosts: dict[str, Host]) -> list[Flow]:
    """Those that pass. All hosts must agree, with each other and on a sample with the evaluator."""
    verdicts = {name: list(map(host.passes, flows)) for name, host in hosts.items()}
    model = Model(Document.from_dict(body).object for body in shape.documents())
    ours = verdicts["ripstop"]
    for flow, passed in itertools.islice(zip(flows, ours, strict=True), _EVALUATED):
        if explain(model, flow.source, flow.destination, "udp", flow.port).allowed != passed:
            raise RuntimeError(f"the kernel and the evaluator disagree on {flow}")
    for name, theirs in verdicts.items():
        if theirs != ours:
            raise RuntimeError(f"{name} and Ripstop disagree on some flows")
    return list(itertools.compress(flows, ours))


def microseconds(host: Host, flows: Sequence[Flow]) -> list[float]:
    """For each burst, the time of one packet.

    A packet goes all the way within the call that sends it, so that call's time is CPU time, and
    a burst to a call keeps Python out of it.
    """
    ports = {flow.port for flow in flows}
    for port in ports:
        host.listener(port)
    memory = bytearray()
    messages = _lay_out(memory, [host.packet(flow) for flow in flows], flows[0].destination)
    host.forget_connections()
    times = []
    for first in range(0, len(flows), _BURST):
        burst, count = messages + first * _MESSAGE.size, min(_BURST, len(flows) - first)
        started = time.perf_counter()
        _libc.sendmmsg(host.sender.fileno(), ctypes.c_void_p(burst), count, 0)
        times.append((time.perf_counter() - started) / count * 1e6)
    if (arrived := sum(len(host.arrivals(port)) for port in ports)) != len(flows):
        raise RuntimeError(f"{arrived} of {len(flows)} packets arrived")
    return times


def _lay_out(memory: bytearray, packets: list[bytes], destination: str) -> int:
    """Fills `memory` with an array of `mmsghdr` and all that it points to; returns its address."""
    name = struct.pack("H2x4s8x", socket.AF_INET, socket.inet_aton(destination))
    size = _VECTOR.size + len(packets[0])
    memory += bytes(len(name) + len(packets) * (size + _MESSAGE.size))
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    vectors = range(start + len(name), start + len(name) + len(packets) * size, size)
    data = (
        _VECTOR.pack(at + _VECTOR.size, len(packet)) + packet
        for at, packet in zip(vectors, packets, strict=True)
    )
    messages = (_MESSAGE.pack(start, len(name), at, 1, 0, 0, 0, 0) for at in vectors)
    memoryview(memory)[:] = b"".join([name, *data, *messages])
    return vectors.stop
