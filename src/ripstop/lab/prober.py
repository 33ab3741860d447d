"""Finds out by real packets which flows a network lets through."""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing

from ripstop.kernel.conntrack import CT_DELETE
from ripstop.kernel.netlink.channel import NETLINK_NETFILTER, Channel
from ripstop.kernel.netns import NetNamespace
from ripstop.lab.drop_tracer import DropTracer
from ripstop.lab.packets import FlowKey, flow_key, why_unsendable
from ripstop.lab.probe_batch import ProbeBatch
from ripstop.lab.probes import Observation, Outcome, Probe
from ripstop.policy.network import PORT_PROTOCOLS

_BATCH_SIZE = 400


class Prober(ExitStack):
    """Sends from one process, through sockets that it makes inside the namespaces.

    Every probe meets the policy as a new flow. Before it would repeat one that the hosts may
    remember, the prober empties their connection tracking.
    """

    def __init__(self, hosts: Mapping[str, NetNamespace], timeout: float = 2.0) -> None:
        """`hosts` are the namespaces with firewalls. Only a lost packet uses up the timeout."""
        super().__init__()
        self._timeout = timeout
        self._remembered: set[FlowKey] = set()
        self._tracers: list[DropTracer] = []
        self._conntrack: list[Channel] = []
        with ExitStack() as stack:
            for name, namespace in hosts.items():
                self._tracers.append(stack.enter_context(closing(DropTracer(name, namespace))))
                with namespace.entered():
                    self._conntrack.append(stack.enter_context(closing(Channel(NETLINK_NETFILTER))))
            self.push(stack.pop_all())

    def probe(self, probes: Sequence[Probe]) -> list[Observation]:
        seen = {
            probe: Observation(Outcome.IMPOSSIBLE, reason)
            for probe in probes
            if (reason := why_unsendable(probe))
        }
        waiting = deque(dict.fromkeys(probe for probe in probes if probe not in seen))
        while waiting:
            seen |= self._fire(_take_batch(waiting))
        if lost := deque(probe for probe in seen if seen[probe].outcome == Outcome.LOST):
            # Someone may have flushed a host's ruleset, and the tracer with it.
            for tracer in self._tracers:
                tracer.install()
            while lost:
                seen |= self._fire(_take_batch(lost))
        return [seen[probe] for probe in probes]

    def _fire(self, probes: Sequence[Probe]) -> dict[Probe, Observation]:
        connections = set(map(_connection, probes))
        if connections & self._remembered:
            for conntrack in self._conntrack:
                conntrack.request(CT_DELETE, bytes(4))
            self._remembered.clear()
        self._remembered |= connections
        with ProbeBatch(self._tracers) as batch:
            return dict(zip(probes, batch.fire(probes, self._timeout), strict=True))


def _connection(probe: Probe) -> FlowKey:
    """The same for two probes of which one could pass as part of the other's connection."""
    key = flow_key(probe.delivered())
    if probe.protocol not in PORT_PROTOCOLS:
        key = key._replace(selector=b"")
    return min(key, key.reversed())


def _take_batch(waiting: deque[Probe]) -> list[Probe]:
    """Removes probes that can be in flight together, and leaves the others for later."""
    taken: dict[FlowKey, Probe] = {}
    for _ in range(len(waiting)):
        probe = waiting.popleft()
        if taken.setdefault(_connection(probe), probe) is not probe:
            waiting.append(probe)
        if len(taken) == _BATCH_SIZE:
            break
    return list(taken.values())
