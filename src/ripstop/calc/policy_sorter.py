"""The ordered policies of an endpoint. Endpoints that match the same selectors share one list."""

from collections.abc import Iterable
from itertools import groupby
from weakref import WeakValueDictionary

from ripstop.calc.policies import Policies, PolicyEntry
from ripstop.calc.shares import ItemGroup
from ripstop.messages import dataplane_pb2 as pb
from ripstop.policy.entities import Entity
from ripstop.policy.inventory import Workload
from ripstop.policy.policies import Direction


class OrderedPolicies(ItemGroup):
    """`encoded` follows an endpoint's own message, and protobuf merges the two."""

    __slots__ = ("__weakref__", "encoded")

    def __init__(
        self, policies: Policies, entries: Iterable[PolicyEntry], is_workload: bool
    ) -> None:
        ordered = sorted(entries, key=lambda entry: entry.order)
        if is_workload:
            ordered = _normal(ordered)
        super().__init__(tuple(map(policies.item_of, ordered)))
        message = _for_workload(ordered) if is_workload else _for_host(ordered)
        self.encoded = message.SerializeToString()


class PolicySorter:
    def __init__(self, policies: Policies) -> None:
        self._policies = policies
        self._in_use = WeakValueDictionary[tuple[int, ...], OrderedPolicies]()

    def of(self, entity: Entity) -> OrderedPolicies:
        groups = self._policies.groups_of(entity)
        is_workload = isinstance(entity.endpoint, Workload)
        key = is_workload, *sorted([group.generation for group in groups])
        ordered = self._in_use.get(key)
        if ordered is None:
            entries = (each for group in groups for each in group.entries)
            ordered = self._in_use[key] = OrderedPolicies(self._policies, entries, is_workload)
        return ordered


def _normal(entries: list[PolicyEntry]) -> list[PolicyEntry]:
    return [p for p in entries if not (p.policy.do_not_track or p.policy.pre_dnat)]


def _for_workload(entries: list[PolicyEntry]) -> pb.ToDataplane:
    endpoint = pb.WorkloadEndpoint(tiers=_tiers(entries))
    return pb.ToDataplane(workload_endpoint_update=pb.WorkloadEndpointUpdate(endpoint=endpoint))


def _for_host(entries: list[PolicyEntry]) -> pb.ToDataplane:
    normal = _normal(entries)
    endpoint = pb.HostEndpoint(
        tiers=_tiers(normal),
        untracked_tiers=_tiers(p for p in entries if p.policy.do_not_track),
        pre_dnat_tiers=_tiers(p for p in entries if p.policy.pre_dnat),
        forward_tiers=_tiers(p for p in normal if p.policy.apply_on_forward),
    )
    return pb.ToDataplane(host_endpoint_update=pb.HostEndpointUpdate(endpoint=endpoint))


def _tiers(entries: Iterable[PolicyEntry]) -> list[pb.TierInfo]:
    tiers = []
    for _, group in groupby(entries, key=lambda entry: entry.policy.tier):
        members = list(group)
        tiers.append(
            pb.TierInfo(
                name=members[0].policy.tier,
                default_action=members[0].tier.default_action,
                ingress_policies=[p.id for p in members if Direction.INGRESS in p.policy.types],
                egress_policies=[p.id for p in members if Direction.EGRESS in p.policy.types],
            )
        )
    return tiers
