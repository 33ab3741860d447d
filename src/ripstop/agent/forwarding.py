"""Makes the host a router, for each IP family in which it has a workload."""

from contextlib import suppress

from ripstop.agent.callbacks import Callbacks
from ripstop.agent.manager import Manager
from ripstop.host.workloads import Workload
from ripstop.kernel.reconciler import Reconciler

SYSCTLS = {4: "ipv4/ip_forward", 6: "ipv6/conf/all/forwarding"}


class ForwardingManager(Manager):
    """Never turns forwarding off again: by then something else may rely on it."""

    def __init__(self, kernel: Reconciler, callbacks: Callbacks) -> None:
        self._kernel = kernel
        self._needed: set[int] = set()
        self._enabled: set[int] = set()
        callbacks.workload.subscribe(self._on_workload)

    def _on_workload(self, _: Workload | None, workload: Workload | None) -> None:
        if workload:
            self._needed.update(workload.families)

    def complete_deferred_work(self) -> None:
        if self._needed == self._enabled:
            return
        if 6 in self._needed - self._enabled:
            self._keep_advertised_routes()
        self._kernel.sysctls.set_desired(0, {SYSCTLS[version]: "1" for version in self._needed})
        self._enabled = set(self._needed)

    def _keep_advertised_routes(self) -> None:
        """A router drops the default route that it was advertised, unless `accept_ra` is 2."""
        network = self._kernel.network
        for link in network.links.all():
            if link.name.startswith(self._kernel.rules.settings.interface_prefixes):
                continue
            folder = f"ipv6/conf/{link.name}"
            with suppress(FileNotFoundError):
                listening = network.sysctls.read(f"{folder}/accept_ra") == "1"
                if listening and network.sysctls.read(f"{folder}/forwarding") == "0":
                    network.sysctls.write(f"{folder}/accept_ra", "2")
