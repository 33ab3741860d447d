"""Tries flows with real packets, in a lab that lasts only as long as that takes."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ripstop.lab.cluster import Lab
from ripstop.lab.plan import Plan, plan_lab
from ripstop.lab.probes import Observation
from ripstop.lab.sandbox import SCRATCH, run_sandboxed
from ripstop.manifests import Document
from ripstop.policy.flow import Flow

T = TypeVar("T")


def in_lab(plan: Plan, backend: str, use: Callable[[Lab], T], *agent_options: str) -> T:
    """Calls `use` in a sandbox, with a lab of that plan."""

    def build_and_use() -> T:
        with Lab(plan, SCRATCH, [f"--backend={backend}", *agent_options]) as lab:
            return use(lab)

    return run_sandboxed(build_and_use)


def try_flows(
    documents: Sequence[Document],
    flows: Sequence[Flow],
    *,
    hosts: int = 2,
    backend: str = "nftables",
) -> list[Observation]:
    """One observation for each flow. Raises LabError if there can be no lab."""
    return in_lab(plan_lab(documents, hosts, flows), backend, lambda lab: lab.probe(flows))
