"""Which workload has each address: its route, its neighbour entry and its connections."""

from dataclasses import dataclass

from ripstop.agent.endpoints.claims import Claims
from ripstop.host.addresses import Cidr, unpack
from ripstop.host.workloads import Workload, WorkloadID
from ripstop.kernel.links import Link
from ripstop.kernel.neighbours import Neighbour
from ripstop.kernel.reconciler import Reconciler
from ripstop.kernel.routes import RIPSTOP, Route

METRIC = 82
"""A metric of our own, so that adding a route never replaces somebody else's."""


@dataclass(frozen=True, slots=True)
class _Claim:
    workload: Workload
    link: Link | None

    @property
    def rank(self) -> tuple[bool, int, WorkloadID]:
        """The lowest wins.

        An address is claimed twice when its old holder's removal is late. Then the new holder is
        the one whose link is up, and if both are, the one whose link was made last.
        """
        if self.link is None:
            return True, 0, self.workload.id
        return not self.link.up, -self.link.index, self.workload.id


@dataclass(frozen=True, slots=True)
class _Assignment:
    holder: WorkloadID
    route: Route | None = None
    neighbour: Neighbour | None = None


def _assignment(address: bytes, claim: _Claim) -> _Assignment:
    workload, link = claim.workload, claim.link
    # With no carrier too: Docker starts a container the moment that it gives the link one.
    if link is None or not link.admin_up:
        return _Assignment(workload.id)
    route = Route(str(Cidr.of(address)), link.index, metric=METRIC, protocol=RIPSTOP)
    neighbour = (
        Neighbour(link.index, unpack(address), workload.mac, RIPSTOP) if workload.mac else None
    )
    return _Assignment(workload.id, route, neighbour)


class WorkloadRoutes:
    def __init__(self, kernel: Reconciler) -> None:
        self._kernel = kernel
        self._claims: Claims[bytes, str, _Claim] = Claims()
        self._claimed: dict[str, set[bytes]] = {}
        self._assignments: dict[bytes, _Assignment] = {}
        self._started = False

    def set(self, interface: str, workload: Workload | None, link: Link | None) -> None:
        for address in self._claimed.pop(interface, ()):
            self._claims.remove(address, interface)
        if workload and workload.active:
            self._claimed[interface] = set(workload.routed_addresses)
            for address in self._claimed[interface]:
                self._claims.add(address, interface, _Claim(workload, link))

    def resolve(self) -> list[str]:
        """Give each address whose claims changed to one interface. Returns all that claim those."""
        inherited = self._take_inherited()
        concerned: list[str] = []
        for address in self._claims.take_changed():
            claims = self._claims.on(address)
            concerned += claims
            best = min(claims.values(), key=lambda claim: claim.rank, default=None)
            new = _assignment(address, best) if best else None
            old = self._assignments.pop(address, None)
            if new:
                self._assignments[address] = new
            # Connections outlive a restart and a link that flaps, but never a change of holder.
            adopted = new and new.route and new.route == inherited.pop(address, None)
            if new and not old and not adopted:
                self._kernel.revoked.add_new_address(unpack(address))
            elif (old and old.holder) != (new and new.holder) and not adopted:
                self._kernel.revoked.add_address(unpack(address))
            self._replace(old, new)
        for address in inherited:
            self._kernel.revoked.add_address(unpack(address))
        return concerned

    def _take_inherited(self) -> dict[bytes, Route]:
        """The workload routes that an earlier run of the agent left, the first time only."""
        if self._started:
            return {}
        self._started = True
        found = (route for route in self._kernel.routes.installed if route.metric == METRIC)
        return {Cidr.parse(route.destination).first: route for route in found if not route.gateway}

    def _replace(self, old: _Assignment | None, new: _Assignment | None) -> None:
        if old == new:
            return
        if old and old.route:
            self._kernel.routes.forget(old.route)
        if old and old.neighbour:
            self._kernel.neighbours.forget(old.neighbour)
        if new and new.route:
            self._kernel.routes.set_desired(new.route)
        if new and new.neighbour:
            self._kernel.neighbours.set_desired(new.neighbour)

    def lost_addresses(self, workload: Workload) -> dict[bytes, WorkloadID]:
        """Those of its addresses that another workload holds, and which."""
        return {
            address: assigned.holder
            for address in workload.routed_addresses
            if (assigned := self._assignments.get(address)) and assigned.holder != workload.id
        }
