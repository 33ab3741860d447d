"""Keeps a policed workload policed when a new, empty or restored controller takes it over.

Its endpoint is the new controller's, but with the policies and profiles that it had. That ends
when the cluster polices the workload as far as those did, or when the workload ends.
"""

import logging
from collections.abc import Iterable, Sequence

from ripstop.host.protection import HELD_FOR_WORKLOADS, directions_in, hold_workloads
from ripstop.messages import dataplane_pb2 as pb
from ripstop.messages.items import rank_of
from ripstop.messages.reservations import RESERVED

log = logging.getLogger(__name__)

_Nets = tuple[str, ...]


class HeldWorkloads:
    def __init__(self, share: Sequence[pb.ToDataplane], fallback: Sequence[pb.ToDataplane]) -> None:
        self._holding = _held_in(share)
        # While a trial has taken their place, they are kept for its undoing.
        self._held = _held_in(fallback) | self._holding
        source = fallback if _held_in(fallback) else share
        self._items = hold_workloads(self._held.values(), source, prefix="")

    def notice(self) -> str:
        if not self._holding:
            return ""
        name = min(each.workload_endpoint_update.id.workload_id for each in self._holding.values())
        return (
            f"the cluster does not police {len(self._holding)} workloads, such as {name}, so they "
            "keep the policy that they had; apply a policy that selects them, or restart them"
        )

    def remember(self, share: Sequence[pb.ToDataplane]) -> None:
        """The share of the former controller."""
        policed = [each for each in share if directions_in(_endpoint(each).tiers)]
        self._items = hold_workloads(policed, share)
        self._held = _held_in(self._items)

    def may_change(self, updates: Iterable[pb.ToDataplane], *, on_trial: bool) -> bool:
        """Whether a batch that is no snapshot may change what is held."""
        if self._held.keys() != self._holding.keys() and not on_trial:
            return True
        kinds = (update.WhichOneof("payload") or "" for update in updates)
        return bool(self._held) and any(kind.startswith("workload_endpoint") for kind in kinds)

    def amend(self, snapshot: Sequence[pb.ToDataplane], *, on_trial: bool) -> list[pb.ToDataplane]:
        was_holding, self._holding = bool(self._holding), {}
        result = [self._amended(each) for each in snapshot] if self._held else list(snapshot)
        if not on_trial:
            self._held = dict(self._holding)
        if not self._holding:
            return result
        if not was_holding:
            log.warning("%s", self.notice())
        needed = hold_workloads(self._holding.values(), self._items, prefix="")
        result += (each for each in needed if not each.HasField("workload_endpoint_update"))
        return sorted(result, key=rank_of)

    def _amended(self, message: pb.ToDataplane) -> pb.ToDataplane:
        new = _endpoint(message)
        held = self._held.get(_nets(new))
        if held is None or new.state == RESERVED:
            return message
        old = _endpoint(held)
        # After a start without the controller, it is on another interface.
        is_same = old.name == new.name or (old.fingerprint and old.fingerprint == new.fingerprint)
        if not is_same or directions_in(old.tiers) <= directions_in(new.tiers):
            return message
        amended = pb.ToDataplane(workload_endpoint_update=message.workload_endpoint_update)
        endpoint = _endpoint(amended)
        endpoint.ClearField("tiers")
        endpoint.tiers.extend(old.tiers)
        endpoint.profile_ids[:] = old.profile_ids
        self._holding[_nets(new)] = amended
        return amended


def _endpoint(message: pb.ToDataplane) -> pb.WorkloadEndpoint:
    """An empty one, for a message of another kind."""
    return message.workload_endpoint_update.endpoint


def _nets(endpoint: pb.WorkloadEndpoint) -> _Nets:
    return *endpoint.ipv4_nets, *endpoint.ipv6_nets


def _held_in(share: Iterable[pb.ToDataplane]) -> dict[_Nets, pb.ToDataplane]:
    return {
        _nets(_endpoint(message)): message
        for message in share
        for tier in _endpoint(message).tiers
        for policy in (*tier.ingress_policies, *tier.egress_policies)
        if policy.name.startswith(HELD_FOR_WORKLOADS) and _nets(_endpoint(message))
    }
