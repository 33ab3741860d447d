"""Workload endpoints: which one is in force on each interface, and how each is doing."""

from collections.abc import Mapping

from ripstop.agent.callbacks import Callbacks
from ripstop.agent.endpoints.claims import Claims
from ripstop.agent.endpoints.routes import WorkloadRoutes
from ripstop.agent.endpoints.status import UP, Status, StatusReporter, down, error, link_down
from ripstop.agent.endpoints.sysctls import InterfaceSysctls
from ripstop.host.addresses import unpack
from ripstop.host.workloads import Workload, WorkloadID
from ripstop.kernel.links import Link
from ripstop.kernel.reconciler import Outcome, Reconciler


class WorkloadEndpoints:
    """Everything is worked out by interface. A rename is just a change to two of them."""

    def __init__(self, kernel: Reconciler, callbacks: Callbacks) -> None:
        self._rules = kernel.rules
        self._callbacks = callbacks
        self._routes = WorkloadRoutes(kernel)
        self._sysctls = InterfaceSysctls(kernel)
        self._workloads: dict[WorkloadID, Workload] = {}
        self._claims: Claims[str, WorkloadID, Workload] = Claims()
        self._in_force: dict[str, Workload] = {}
        self._links: dict[str, Link] = {}
        self._dirty_interfaces: set[str] = set()
        self._dirty_statuses: set[WorkloadID] = set()
        self._failures: dict[str, Status] = {}

    def set_workload(self, workload_id: WorkloadID, workload: Workload | None) -> None:
        if old := self._workloads.pop(workload_id, None):
            self._claims.remove(old.interface, workload_id)
        if workload:
            self._workloads[workload_id] = workload
            self._claims.add(workload.interface, workload_id, workload)
        self._dirty_statuses.add(workload_id)

    def set_link(self, name: str, link: Link | None) -> None:
        if link:
            self._links[name] = link
        else:
            self._links.pop(name, None)
        self._dirty_interfaces.add(name)

    def resolve(self) -> None:
        self._dirty_interfaces |= self._claims.take_changed()
        # All are released first, because a renamed link takes its index to another name.
        for name in self._dirty_interfaces:
            self._sysctls.release_interface(name)
        for name in self._dirty_interfaces:
            self._resolve_interface(name)
        for name in self._dirty_interfaces.union(self._routes.resolve()):
            self._set_rules(name)
            self._dirty_statuses.update(self._claims.on(name))
        self._dirty_interfaces.clear()

    def _resolve_interface(self, name: str) -> None:
        claims = self._claims.on(name)
        # The lowest ID wins, as in Felix. A broken winner closes the interface.
        winner = claims[min(claims)] if claims else None
        workload = winner if winner and not winner.problem else None
        self._put_in_force(name, workload)
        link = self._links.get(name)
        self._routes.set(name, workload, link)
        if workload:
            self._sysctls.configure_interface(workload, link)

    def _put_in_force(self, name: str, workload: Workload | None) -> None:
        old = self._in_force.pop(name, None)
        if workload:
            self._in_force[name] = workload
        if workload != old:
            self._callbacks.workload.emit(old, workload)

    def _set_rules(self, name: str) -> None:
        if workload := self._in_force.get(name):
            # It may not send from an address that another holds, nor be sent its packets.
            self._rules.set_workload(workload.without(self._routes.lost_addresses(workload)))
        else:
            self._rules.remove_workload(name)

    def report(self, outcome: Outcome, reporter: StatusReporter) -> None:
        failures = self._find_failures(outcome)
        for name, _ in failures.items() ^ self._failures.items():
            self._dirty_statuses.update(self._claims.on(name))
        self._failures = failures
        for workload_id in self._dirty_statuses:
            workload = self._workloads.get(workload_id)
            reporter.post(workload_id, self._status(workload) if workload else None)
        self._dirty_statuses.clear()

    def _find_failures(self, outcome: Outcome) -> dict[str, Status]:
        failures = {}
        if outcome.failures:
            names: Mapping[int, str] = {link.index: name for name, link in self._links.items()}
            for failure in sorted(outcome.failures, key=str):
                if failure.index in names:
                    state = down if failure.link_is_going else error
                    failures[names[failure.index]] = state(str(failure))
        return failures | {name: error(reason) for name, reason in outcome.closed.items()}

    def _status(self, workload: Workload) -> Status:
        name = workload.interface
        link = self._links.get(name)
        if workload.problem:
            return error(workload.problem)
        if (winner := min(self._claims.on(name))) != workload.id:
            return error(f"its interface {name} is in use by {winner}")
        if name in self._failures:
            return self._failures[name]
        if not workload.active:
            return down("its state is not active")
        if link is None:
            return down(f"there is no interface {name}")
        if not link.up:
            return link_down(name)
        for address, holder in self._routes.lost_addresses(workload).items():
            return error(f"its address {unpack(address)} is in use by {holder}")
        return UP
