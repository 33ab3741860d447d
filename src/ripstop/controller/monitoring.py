"""What a controller tells Prometheus, and whether it is ready."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily, Metric

from ripstop.controller.controller import Controller
from ripstop.controller.store import Unavailable
from ripstop.protocols.admin import HOST_STATES, host_state
from ripstop.rpc.prometheus import ServerCollector


class ControllerMonitoring:
    """Use it on the controller's loop."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller

    def why_not_ready(self) -> str:
        try:
            self._controller.replica.require_available()
        except Unavailable as error:
            return str(error)
        return ""

    async def refresh(self) -> None:
        """Reads how the hosts of the other controllers are."""
        if not self.why_not_ready():
            try:
                await self._controller.nodes.refresh()
            except Unavailable:
                return

    def collect(self) -> Iterator[Metric]:
        controller = self._controller
        revision, hosts = controller.replica.revision, controller.nodes.statuses()
        yield _gauge("revision", "The newest revision that it knows.", revision)
        yield _gauge("store_up", "Whether it reaches its store.", not self.why_not_ready())
        yield _gauge(
            "trial_open", "Whether a change awaits confirmation.", bool(controller.trials.current)
        )
        yield _counts("objects", "Stored objects.", "kind", controller.catalog.counts())
        yield _counts("hosts", "Hosts.", "state", Counter(map(host_state, hosts)), HOST_STATES)
        behind = GaugeMetricFamily(
            "ripstop_controller_host_revisions_behind",
            "How far a host's rules are behind the newest revision.",
            labels=["host"],
        )
        for host in (each for each in hosts if not each.revoked):
            behind.add_metric([host.name], revision - host.applied_revision)
        yield behind
        statuses = Counter(endpoint.status for host in hosts for endpoint in host.endpoints)
        yield _counts("endpoints", "Endpoints, as hosts report them.", "status", statuses, ["up"])
        if mirror := controller.mirror.status():
            yield _gauge("kubernetes_in_sync", "Whether it follows Kubernetes.", mirror.in_sync)
            yield _gauge(
                "kubernetes_problems", "Problems in following Kubernetes.", len(mirror.problems)
            )
        if controller.server:
            yield from ServerCollector(controller.server).collect()


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"ripstop_controller_{name}", text, value)


def _counts(
    name: str, text: str, label: str, counts: Mapping[str, int], always: Iterable[str] = ()
) -> Metric:
    family = GaugeMetricFamily(f"ripstop_controller_{name}", text, labels=[label])
    for value in sorted({*counts, *always}):
        family.add_metric([value], counts.get(value, 0))
    return family
