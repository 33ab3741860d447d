"""The kernel settings that make an interface a workload's."""

from ripstop.host.workloads import Workload
from ripstop.kernel.links import Link
from ripstop.kernel.reconciler import Reconciler


def interface_sysctls(workload: Workload, *, link_has_ipv6: bool) -> dict[str, str]:
    name = workload.interface
    values = {
        # The firewall checks sources too. With allowed prefixes, it alone can.
        f"ipv4/conf/{name}/rp_filter": "0" if workload.allowed_sources else "1",
        # Lets the host redirect a workload's packets to loopback. The firewall drops any that
        # the workload addresses there itself.
        f"ipv4/conf/{name}/route_localnet": "1",
        # The host answers at once for the workload's gateway, which is nobody's address.
        f"ipv4/neigh/{name}/proxy_delay": "0",
        f"ipv4/conf/{name}/proxy_arp": "1",
        f"ipv4/conf/{name}/forwarding": "1",
    }
    if link_has_ipv6:
        # Even a workload without IPv6 must not be able to make itself the host's router.
        values[f"ipv6/conf/{name}/accept_ra"] = "0"
    if 6 in workload.families:
        values[f"ipv6/conf/{name}/proxy_ndp"] = "1"
        values[f"ipv6/conf/{name}/forwarding"] = "1"
    return values


class InterfaceSysctls:
    def __init__(self, kernel: Reconciler) -> None:
        self._kernel = kernel
        self._configured: dict[str, int] = {}

    def release_interface(self, name: str) -> None:
        """Drop what is still to be written. What was written is harmless on a closed interface."""
        if name in self._configured:
            self._kernel.sysctls.forget(self._configured.pop(name))

    def configure_interface(self, workload: Workload, link: Link | None) -> None:
        """Put off while the link is down: its coming up brings us here again."""
        if link and link.admin_up:
            has_ipv6 = self._kernel.network.sysctls.exists(f"ipv6/conf/{link.name}")
            self._kernel.sysctls.set_desired(
                link.index, interface_sysctls(workload, link_has_ipv6=has_ipv6)
            )
            self._configured[link.name] = link.index
