"""The ordered policies of an endpoint. Endpoints that match the same selectors share one list."""

from collections.abc import Iterable
from itertools import groupby
from weakref import WeakValueDictionary

from ripstop.calc.policies import Placement, Policies
from ripstop.calc.shares import Bundle
from ripstop.messages import dataplane_pb2 as pb
from ripstop.policy.entities import Entity
from ripstop.policy.inventory import Workload
from ripstop.policy.policies import Direction


class OrderedPolicies(Bundle):
    """`encoded` follows an endpoint's own message, and protobuf merges the two."""

    __slots__ = ("__weakref__", "encoded")

    def __init__(self, placements: Iterable[Placement], is_workload: bool) -> None:
        ordered = sorted(placements, key=lambda placement: placement.order)
        if is_workload:
            ordered = _ordinary(ordered)
        super().__init__(tuple(placement.item for placement in ordered))
        message = _for_workload(ordered) if is_workload else _for_host(ordered)
        self.encoded = message.SerializeToString()


class PolicySorter:
    def __init__(self, policies: Policies) -> None:
        self._policies = policies
        self._in_use = WeakValueDictionary[tuple[bool, frozenset[int]], OrderedPolicies]()

    def of(self, entity: Entity) -> OrderedPolicies:
        groups = self._policies.groups_of(entity)
        is_workload = isinstance(entity.endpoint, Workload)
        key = is_workload, frozenset(group.edition for group in groups)
        ordered = self._in_use.get(key)
        if ordered is None:
            placements = (each for group in groups for each in group.placements)
            ordered = self._in_use[key] = OrderedPolicies(placements, is_workload)
        return ordered


def _ordinary(placements: list[Placement]) -> list[Placement]:
    return [p for p in placements if not (p.policy.do_not_track or p.policy.pre_dnat)]


def _for_workload(placements: list[Placement]) -> pb.ToDataplane:
    endpoint = pb.WorkloadEndpoint(tiers=_tiers(placements))
    return pb.ToDataplane(workload_endpoint_update=pb.WorkloadEndpointUpdate(endpoint=endpoint))


def _for_host(placements: list[Placement]) -> pb.ToDataplane:
    ordinary = _ordinary(placements)
    endpoint = pb.HostEndpoint(
        tiers=_tiers(ordinary),
        untracked_tiers=_tiers(p for p in placements if p.policy.do_not_track),
        pre_dnat_tiers=_tiers(p for p in placements if p.policy.pre_dnat),
        forward_tiers=_tiers(p for p in ordinary if p.policy.apply_on_forward),
    )
    return pb.ToDataplane(host_endpoint_update=pb.HostEndpointUpdate(endpoint=endpoint))


def _tiers(placements: Iterable[Placement]) -> list[pb.TierInfo]:
    tiers = []
    for _, group in groupby(placements, key=lambda placement: placement.policy.tier):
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
