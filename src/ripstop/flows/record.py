"""What the flow log says about one flow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from ripstop.plumbing.clock import timestamp

ALLOW, DENY, WOULD_DENY, SKIPPED = "allow", "deny", "would-deny", "skipped"
TIMES = ("first", "last", "logged")

_HOST_KINDS = ("HostEndpoint", "Node")
_OTHER_KINDS = ("", "NetworkSet", "GlobalNetworkSet", *_HOST_KINDS)
_WITH_PORTS = {6: "tcp", 17: "udp", 132: "sctp", 1: "icmp", 58: "icmpv6"}
BANNED = "banned"
_OUTSIDE_POLICY = {
    "open": "an open connection, whose start is not in the log",
    "spoofed": "the sender may not use this source address",
    "closed": "the interface has no working endpoint; see `ripstop status`",
    "invalid": "connection tracking calls the packet invalid",
    "tunnel": "only the cluster's hosts may use the tunnel, and only for workloads",
    "transit": "the host forwards only for its workloads, since it was no router before",
    "unpublished": "no policy selects it, so the outside reaches only its published ports",
    "cleartext": "the cluster is encrypted, and it did not go through WireGuard",
    "to-host": "the agent runs with --workload-to-host drop",
}
_PREFIXES = {
    "staged": "staged: ",
    "audit": "audit mode: ",
    "rejected": "rejected by ",
    "rate-limit": "over the rate of ",
}


@dataclass(frozen=True, slots=True)
class FlowEnd:
    """One end of a flow, as it was at the time."""

    address: str = ""
    name: str = ""
    kind: str = ""
    node: str = ""
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    profiles: Sequence[str] = field(default=(), hash=False)

    @property
    def is_workload(self) -> bool:
        return self.kind not in _OTHER_KINDS

    @property
    def is_host(self) -> bool:
        return self.kind in _HOST_KINDS

    @property
    def namespace(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def title(self) -> str:
        return self.name if self.is_workload or self.is_host else self.address

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__slots__}


@dataclass(frozen=True, slots=True)
class FlowRecord:
    """What one host saw of one flow, over some seconds. `flow.avsc` explains the fields."""

    first: int = 0
    last: int = 0
    logged: int = 0
    host: str = ""
    verdict: str = ALLOW
    cause: str = "policy"
    direction: str = ""
    source: FlowEnd = FlowEnd()
    destination: FlowEnd = FlowEnd()
    protocol: int = 0
    port: int = 0
    port_name: str = ""
    count: int = 0
    connections: int = 0
    packets: int = 0
    bytes: int = 0
    policy: str = ""
    rule: int = 0
    tier: str = ""
    origin: str = ""
    domains: tuple[str, ...] = ()

    @property
    def traffic(self) -> str:
        """As `ripstop explain` takes it."""
        name = _WITH_PORTS.get(self.protocol)
        return f"{name}/{self.port}" if name else f"protocol/{self.protocol}"

    @property
    def reason(self) -> str:
        if self.verdict == SKIPPED:
            return "over the flow log's rate limit"
        if self.cause == BANNED:
            return f"banned by {self.policy}" if self.policy else BANNED
        if self.cause in _OUTSIDE_POLICY:
            return _OUTSIDE_POLICY[self.cause]
        if self.rule:
            text = f"rule {self.rule} of {self.policy}"
        elif self.tier:
            selects = f"{self.policy} selects it, and " if self.policy else ""
            text = f"{selects}no rule in tier {self.tier} matched"
        else:
            text = "no policy decided, and no profile allows it"
        return _PREFIXES.get(self.cause, "") + text

    def as_dict(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in self.__slots__}
        fields.update(source=self.source.as_dict(), destination=self.destination.as_dict())
        return fields

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """Fields that a later release added are left out."""
        known = {name: fields[name] for name in cls.__slots__ if name != "domains"}
        known["domains"] = tuple(fields.get("domains", ()))
        for end in ("source", "destination"):
            flow_end = fields[end]
            known[end] = FlowEnd(
                flow_end["address"],
                flow_end["name"],
                flow_end["kind"],
                flow_end["node"],
                flow_end["labels"],
                tuple(flow_end["profiles"]),
            )
        for name in TIMES:
            if isinstance(known[name], datetime):
                known[name] = round(known[name].timestamp() * 1000)
        return cls(**known)

    def as_json(self) -> dict[str, Any]:
        times = {name: timestamp(getattr(self, name)) for name in TIMES}
        return self.as_dict() | times | {"traffic": self.traffic, "reason": self.reason}
