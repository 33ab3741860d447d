"""The endpoint manager hands each update to the part that owns it.

workloads  the endpoint in force on each workload interface, and from that
  routes     the holder of each address: route, neighbour entry, connections
  sysctls    `configure_interface`
hosts      the host endpoint that governs each of the host's own interfaces
status     up, down or error, once a change

Each part's result depends only on the present endpoints and interfaces, never on the order in
which they came. That is why a restart, a late message and a retry need no code of their own.
"""

from ripstop.agent.callbacks import Callbacks
from ripstop.agent.endpoints.hosts import HostEndpoints
from ripstop.agent.endpoints.status import StatusReporter
from ripstop.agent.endpoints.workloads import WorkloadEndpoints
from ripstop.agent.manager import Manager
from ripstop.host.updates import HostEndpointUpdate, WorkloadUpdate
from ripstop.kernel.monitor import InterfaceUpdate
from ripstop.kernel.reconciler import Outcome, Reconciler


class EndpointManager(Manager):
    def __init__(self, kernel: Reconciler, callbacks: Callbacks, reporter: StatusReporter) -> None:
        self._prefixes = kernel.rules.settings.interface_prefixes
        self._reporter = reporter
        self._workloads = WorkloadEndpoints(kernel, callbacks)
        self._hosts = HostEndpoints(kernel.rules, callbacks)

    def on_update(self, update: object) -> None:
        match update:
            case WorkloadUpdate(id, workload):
                self._workloads.set_workload(id, workload)
            case HostEndpointUpdate(name, endpoint):
                self._hosts.set_endpoint(name, endpoint)
            case InterfaceUpdate() if update.name.startswith(self._prefixes):
                self._workloads.set_link(update.name, update.link)
            case InterfaceUpdate():
                self._hosts.set_interface(update)

    def complete_deferred_work(self) -> None:
        self._workloads.resolve()
        self._hosts.resolve()

    def on_applied(self, outcome: Outcome) -> None:
        self._workloads.report(outcome, self._reporter)
        self._hosts.report(outcome, self._reporter)
