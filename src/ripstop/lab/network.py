"""Builds a plan's namespaces and links, with no firewall yet, and probes flows in them."""

from collections.abc import Sequence
from contextlib import ExitStack, closing

from ripstop.kernel.netns import NetNamespace
from ripstop.lab import LabError
from ripstop.lab.addressing import why_unroutable
from ripstop.lab.name_server import NameServer, look_up
from ripstop.lab.plan import Plan
from ripstop.lab.prober import Prober
from ripstop.lab.probes import NetnsAddress, Observation, Outcome, Probe
from ripstop.lab.topology import Topology
from ripstop.policy.flow import End, Flow
from ripstop.policy.routing import Routing


class _NoAddress(Exception):
    """An end that no packet can have."""


class LabNetwork(ExitStack):
    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan = plan
        with ExitStack() as stack:
            try:
                self.topology = stack.enter_context(Topology(plan.ip_versions))
                for host in plan.hosts:
                    self.topology.add_host(host)
                for workload in plan.workloads:
                    self.topology.add_workload(workload)
            except OSError as error:
                families = " and ".join(f"IPv{version}" for version in plan.ip_versions)
                needs = f"it needs a kernel with veth and {families}"
                raise LabError(f"cannot build the lab's network ({error}); {needs}") from error
            self.hosts: dict[str, NetNamespace] = {
                name: host.namespace for name, host in self.topology.hosts.items()
            }
            self.prober = stack.enter_context(Prober(self.hosts))
            if plan.domains:
                stack.enter_context(closing(NameServer(self.topology, plan.domains)))
            self.push(stack.pop_all())

    def locate(self, end: End, ip_version: int = 4) -> NetnsAddress:
        if end.name in self.plan.left_out:
            raise _NoAddress(self.plan.left_out[end.name])
        if end.domain:
            if given := self.plan.domains.get((end.domain, ip_version)):
                return self.topology.locate(given)
            raise _NoAddress(
                f"the lab has no address for {end.domain} that the manifests leave free"
            )
        addresses = (*end.addresses, *self.plan.addresses.get(end.name, ()))
        address = next((one for one in addresses if one.version == ip_version), None)
        if address is None:
            raise _NoAddress(f"{end.name} has no IPv{ip_version} address")
        if reason := why_unroutable(address):
            raise _NoAddress(reason)
        return self.topology.locate(address)

    def probe(self, flows: Sequence[Flow], routing: Routing | None = None) -> list[Observation]:
        """`routing` tells where published ports lead, so that something listens there."""
        prepared = [self.prepare(flow, routing) for flow in flows]
        seen = iter(self.prober.probe([one for one in prepared if isinstance(one, Probe)]))
        return [next(seen) if isinstance(one, Probe) else one for one in prepared]

    def prepare(self, flow: Flow, routing: Routing | None) -> Probe | Observation:
        published = None
        try:
            source = self.locate(flow.source, flow.version)
            destination = self.locate(flow.destination, flow.version)
            if source == destination and flow.source.name in self.plan.replicas:
                destination = self.locate(self.plan.replicas[flow.source.name], flow.version)
            if delivered := routing and routing.translated(flow):
                published = self.locate(delivered.destination, flow.version), delivered.port
        except _NoAddress as reason:
            return Observation(Outcome.IMPOSSIBLE, str(reason))
        if domain := flow.destination.domain:
            look_up(source, domain, flow.version, is_host=flow.source.is_host)
        return Probe(
            source, destination, flow.protocol, flow.port, flow.source_port, flow.icmp, published
        )
