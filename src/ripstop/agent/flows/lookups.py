"""What the feed tells a host about the flows that it sees: its workloads, and its policies."""

from collections.abc import Iterable

from ripstop.agent.flows.aggregator import Counts, Key
from ripstop.agent.names.answers import RecentAnswers
from ripstop.flows.record import ALLOW, WOULD_DENY, FlowEnd, FlowRecord
from ripstop.host.addresses import unpack
from ripstop.host.policies import PolicyKey
from ripstop.host.updates import HostEndpointUpdate, PolicyUpdate, WorkloadUpdate
from ripstop.host.workloads import WorkloadID
from ripstop.rules.decisions import Decision, owner_label

OPEN = {direction: Decision(ALLOW, direction, "", 0).prefix for direction in ("egress", "ingress")}
"""What stands for the decision about a connection whose start was not seen."""
_TIER = "Tier/"


class LookupsCache:
    def __init__(self, node: str, answers: RecentAnswers | None = None) -> None:
        self._answers = answers or RecentAnswers()
        self._node = node
        self.workloads: dict[bytes, FlowEnd] = {}
        self.host_endpoints: set[str] = set()
        self._addresses: dict[tuple[str, str], list[bytes]] = {}
        self._owners: dict[str, str] = {}
        self._removed_owners: set[str] = set()

    def on_updates(self, updates: Iterable[object]) -> None:
        for update in updates:
            match update:
                case WorkloadUpdate(id, workload):
                    self._place(id, workload.addresses if workload else ())
                case HostEndpointUpdate(name, None):
                    self.host_endpoints.discard(name)
                case HostEndpointUpdate(name):
                    self.host_endpoints.add(name)
                case PolicyUpdate(key, None):
                    self._removed_owners.add(_label(key))
                case PolicyUpdate(key):
                    self._owners[label := _label(key)] = str(key)
                    self._removed_owners.discard(label)

    def forget_removed(self) -> None:
        """Call it now and then: a removed policy is needed for the records that still wait."""
        for label in self._removed_owners:
            self._owners.pop(label, None)
        self._removed_owners.clear()

    def record(self, key: Key, counts: Counts, time_ms: int) -> FlowRecord:
        flow, prefix = key
        verdict, direction, owner, rule = Decision.parse(prefix)
        cause = "audit" if verdict == WOULD_DENY else "policy"
        if not direction or prefix in OPEN.values():
            cause, owner = owner or "open", ""
        return FlowRecord(
            first=counts.first,
            last=counts.last,
            logged=time_ms,
            host=self._node,
            verdict=verdict,
            cause=cause,
            direction=direction,
            source=self._flow_end(flow.source),
            destination=self._flow_end(flow.destination),
            protocol=flow.protocol,
            port=flow.port,
            # With no packet judged, the connections are older, and so may their answers be.
            domains=self._answers.names_of(flow.destination, counts.first if counts.count else 0),
            count=counts.count,
            connections=counts.connections,
            packets=counts.packets,
            bytes=counts.bytes,
            policy=self._owners.get(owner, owner) if rule else "",
            rule=rule,
            tier="" if rule else owner.removeprefix(_TIER),
        )

    def _flow_end(self, address: bytes) -> FlowEnd:
        return self.workloads.get(address) or FlowEnd(unpack(address))

    def _place(self, id: WorkloadID, addresses: Iterable[bytes]) -> None:
        path, kind = key = id.workload, id.endpoint
        for address in self._addresses.pop(key, ()):
            if (flow_end := self.workloads.get(address)) and (flow_end.name, flow_end.kind) == key:
                del self.workloads[address]
        for address in addresses:
            self.workloads[address] = FlowEnd(unpack(address), path, kind, self._node)
            self._addresses.setdefault(key, []).append(address)


def _label(key: PolicyKey) -> str:
    return owner_label(key.kind, key.name, key.namespace)
