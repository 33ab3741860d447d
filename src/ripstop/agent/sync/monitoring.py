"""What an agent tells Prometheus, and whether it is ready."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)

from ripstop.agent.sync.agent import Agent
from ripstop.protocols.trust.files import CredentialsError, CredentialsFile
from ripstop.rpc.prometheus import buckets


class AgentMonitoring:
    """Use it on the agent's loop."""

    def __init__(self, agent: Agent, credentials: Path | None) -> None:
        self._agent = agent
        self._credentials = credentials
        self._expiry = 0.0

    def why_not_ready(self) -> str:
        """Saved rules count: a host that has lost its controller still enforces."""
        health = self._agent.dataplane.health
        return health.problem or ("" if health.in_sync else "no policy is enforced yet")

    async def refresh(self) -> None:
        with suppress(CredentialsError):
            if self._credentials and (expires := CredentialsFile.read(self._credentials).expires):
                self._expiry = expires.timestamp()

    def collect(self) -> Iterator[Metric]:
        agent = self._agent
        health, timing = agent.dataplane.health, agent.apply_time
        yield InfoMetricFamily("ripstop_agent", "The firewall in use.", {"backend": health.backend})
        yield _gauge("revision", "The revision that is enforced and saved.", agent.revision)
        yield _gauge("in_sync", "Whether a complete policy is enforced.", health.in_sync)
        yield _gauge("healthy", "Whether the host is free of problems.", agent.health().healthy)
        yield _gauge("controller_up", "Whether a controller answers.", agent.is_connected)
        yield CounterMetricFamily(
            "ripstop_agent_repairs", "Times that disturbed rules were put back.", health.repairs
        )
        yield HistogramMetricFamily(
            "ripstop_agent_apply_seconds",
            "From handing a change to the dataplane until the kernel enforces it.",
            buckets(timing),
            timing.total,
        )
        counts = Counter({("workload", "up"): 0, ("host", "up"): 0})
        counts.update((endpoint.kind, endpoint.status) for endpoint in agent.endpoints)
        endpoints = GaugeMetricFamily(
            "ripstop_agent_endpoints", "This host's endpoints.", labels=["kind", "status"]
        )
        for labels, count in sorted(counts.items()):
            endpoints.add_metric(labels, count)
        yield endpoints
        if self._expiry:
            yield _gauge(
                "certificate_expiry_timestamp_seconds", "When its certificate ends.", self._expiry
            )


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"ripstop_agent_{name}", text, value)
