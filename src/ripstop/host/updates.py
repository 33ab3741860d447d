"""Decodes each message for the dataplane, once, into the value that the managers get.

Decoding never raises: what is wrong with an endpoint or a policy is in its `problem`. In an
update, None stands for what was removed.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ripstop.host.encryption import Member, MemberUpdate, Phase
from ripstop.host.host_endpoints import HostEndpoint
from ripstop.host.policies import Policy, PolicyKey
from ripstop.host.workloads import Workload, WorkloadID
from ripstop.messages import dataplane_pb2 as pb
from ripstop.messages.bans import BAN
from ripstop.messages.encryption import SETTING


class WorkloadUpdate(NamedTuple):
    id: WorkloadID
    workload: Workload | None


class HostEndpointUpdate(NamedTuple):
    id: str
    endpoint: HostEndpoint | None


class PolicyUpdate(NamedTuple):
    """Of a policy or a profile."""

    key: PolicyKey
    policy: Policy | None


class IpSetUpdate(NamedTuple):
    """Members stay text here: the set, or the resolver, reads each in its own way."""

    id: str
    members: Sequence[str] | None
    has_ports: bool = False


class IpSetDelta(NamedTuple):
    id: str
    added: Sequence[str]
    removed: Sequence[str]


class BanUpdate(NamedTuple):
    """Of a Ban or a BlockList. One that was removed has no members."""

    id: str
    members: Sequence[str]


class BanDelta(NamedTuple):
    id: str
    added: Sequence[str]
    removed: Sequence[str]


class InSync:
    """The updates so far make a complete picture."""


def decode(messages: Iterable[pb.ToDataplane], interface_prefixes: tuple[str, ...]) -> list[object]:
    """Pools, hosts and routes, which are the overlay's, are passed on as they came."""
    payloads = (getattr(each, kind) for each in messages if (kind := each.WhichOneof("payload")))
    return [_as_ban(_decode(payload, interface_prefixes)) for payload in payloads]


def _as_ban(update: object) -> object:
    match update:
        case IpSetUpdate(id, members) if id.startswith(BAN):
            return BanUpdate(id, members or ())
        case IpSetDelta(id) if id.startswith(BAN):
            return BanDelta(*update)
    return update


def _decode(payload: object, prefixes: tuple[str, ...]) -> object:
    match payload:
        case pb.WorkloadEndpointUpdate():
            id = WorkloadID.of(payload.id)
            return WorkloadUpdate(id, Workload.parse(id, payload.endpoint, prefixes))
        case pb.WorkloadEndpointRemove():
            return WorkloadUpdate(WorkloadID.of(payload.id), None)
        case pb.HostEndpointUpdate():
            name = payload.id.endpoint_id
            return HostEndpointUpdate(name, HostEndpoint.parse(name, payload.endpoint, prefixes))
        case pb.HostEndpointRemove():
            return HostEndpointUpdate(payload.id.endpoint_id, None)
        case pb.PolicyUpdate():
            key = PolicyKey.of(payload.id)
            return PolicyUpdate(key, None if key.is_staged else Policy.parse(payload.policy))
        case pb.PolicyRemove():
            return PolicyUpdate(PolicyKey.of(payload.id), None)
        case pb.ProfileUpdate():
            key = PolicyKey.of_profile(payload.id.name)
            return PolicyUpdate(key, Policy.parse(payload.profile))
        case pb.ProfileRemove():
            return PolicyUpdate(PolicyKey.of_profile(payload.id.name), None)
        case pb.IPSetUpdate():
            has_ports = payload.type == pb.IPSetUpdate.ADDRESS_AND_PORT
            return IpSetUpdate(payload.id, payload.members, has_ports)
        case pb.IPSetDeltaUpdate():
            return IpSetDelta(payload.id, payload.added_members, payload.removed_members)
        case pb.IPSetRemove():
            return IpSetUpdate(payload.id, None)
        case pb.HostUpdate() | pb.HostRemove() if payload.hostname.startswith(SETTING):
            return _of_encryption(payload)
        case pb.InSync():
            return InSync()
    return payload


def _of_encryption(payload: pb.HostUpdate | pb.HostRemove) -> Phase | MemberUpdate:
    name = payload.hostname.removeprefix(SETTING)
    if isinstance(payload, pb.HostRemove):
        return MemberUpdate(name, None) if name else Phase()
    if name:
        return MemberUpdate(name, Member.parse(payload.wireguard))
    return Phase.parse(payload.encryption)
