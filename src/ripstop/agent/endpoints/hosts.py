"""Host endpoints: which one governs each of the host's own interfaces, and how each is doing."""

from ripstop.agent.callbacks import Callbacks
from ripstop.agent.endpoints.placement import Placement, Topology
from ripstop.agent.endpoints.status import UP, Status, StatusReporter, down, error
from ripstop.host.host_endpoints import ANY_INTERFACE, HostEndpoint
from ripstop.host.state import DesiredState
from ripstop.kernel.monitor import InterfaceUpdate
from ripstop.kernel.reconciler import Outcome


class HostEndpoints:
    """A host has few of these and few interfaces of its own, so any change resolves them all."""

    def __init__(self, rules: DesiredState, callbacks: Callbacks) -> None:
        self._rules = rules
        self._callbacks = callbacks
        self._endpoints: dict[str, HostEndpoint] = {}
        self._interfaces: dict[str, InterfaceUpdate] = {}
        self._announced: dict[str, HostEndpoint] = {}
        self._placements: dict[str, Placement] = {}
        self._in_force: dict[str, HostEndpoint] = {}
        self._reported: set[str] = set()
        self._dirty = False

    def set_endpoint(self, endpoint_id: str, host: HostEndpoint | None) -> None:
        if host:
            self._endpoints[endpoint_id] = host
        else:
            self._endpoints.pop(endpoint_id, None)
        self._dirty = True

    def set_interface(self, update: InterfaceUpdate) -> None:
        if update.link:
            self._interfaces[update.name] = update
        else:
            self._interfaces.pop(update.name, None)
        self._dirty = True

    def resolve(self) -> None:
        if not self._dirty:
            return
        self._announce_endpoints()
        topology = Topology(self._interfaces.values() if self._endpoints else ())
        self._placements = {host.id: topology.place(host) for host in self._endpoints.values()}
        winners = self._winners()
        for name in winners.keys() | self._in_force.keys():
            self._put_in_force(name, self._in_force.get(name), winners.get(name))
        self._in_force = winners
        self._dirty = False

    def _winners(self) -> dict[str, HostEndpoint]:
        """The nearest wins, and then the lowest name, as in Felix, whether it names the interface
        or has its address. A wildcard that somebody wrote keeps the VLANs and the like."""
        hosts = self._endpoints
        has_wildcard = any(
            host.interface == ANY_INTERFACE and not host.policies.generated
            for host in hosts.values()
        )
        claims = ((place, id) for id, each in self._placements.items() for place in each.places)
        winners: dict[str, HostEndpoint] = {}
        for place, endpoint_id in sorted(claims):
            if not (place.is_stacked and has_wildcard):
                winners.setdefault(place.name, hosts[endpoint_id])
        return winners

    def _announce_endpoints(self) -> None:
        for endpoint_id in self._endpoints.keys() | self._announced.keys():
            host = self._endpoints.get(endpoint_id)
            if host != self._announced.get(endpoint_id):
                self._callbacks.host_endpoint.emit(endpoint_id, host)
        self._announced = dict(self._endpoints)

    def _put_in_force(self, name: str, old: HostEndpoint | None, new: HostEndpoint | None) -> None:
        if new is None:
            self._rules.remove_host_endpoint(name)
        elif new != old:
            self._rules.set_host_endpoint(name, new.policies)
        if (old and old.id) != (new and new.id):
            self._callbacks.interface.emit(name, new.id if new else None)

    def report(self, outcome: Outcome, reporter: StatusReporter) -> None:
        for endpoint_id in self._reported - self._endpoints.keys():
            reporter.post(endpoint_id, None)
        for host in self._endpoints.values():
            reporter.post(host.id, self._status(host, outcome))
        self._reported = set(self._endpoints)

    def _status(self, host: HostEndpoint, outcome: Outcome) -> Status:
        if host.problem:
            return error(host.problem)
        placement = self._placements[host.id]
        needed = [place.name for place in placement.places if not place.is_stacked]
        lost = [name for name in needed if self._in_force[name] is not host]
        for name in lost:
            # Two ports of one bond may each have an endpoint, as long as those agree.
            if lost == needed or self._in_force[name].policies != host.policies:
                what = "address" if name in self._rules.policed_addresses() else "interface"
                return error(f"the {what} {name} is governed by {self._in_force[name].id}")
        for name in needed:
            if name in outcome.closed:
                return error(outcome.closed[name])
        if placement.problem:
            return error(placement.problem)
        for link in placement.links:
            if not link.up:
                return down(f"the interface {link.name} is down")
        return UP
