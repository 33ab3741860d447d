"""What a packet costs, beside conntrack alone and Felix, with the agent's default settings.

There are four shapes. Keys with no prefix have all 1,000 policies on one endpoint. In `spread`,
the cluster of `converge`, they are shared among 250 endpoints, and about 25 select the one that is
measured. `negated` has all on one endpoint, and each rule says only what a packet is not. Its
rules share one `notSelector`, whereas in `excluding` each rules the packet out in its own way.

Each contender has a host of its own, and they take turns on one CPU. A figure is the median over
all turns. `first_packet` is for clients that the host has not seen; `remembered` is for a client's
further flows to the same port. Felix's figure is that of its best mode.
"""

import argparse
import os
import statistics
from collections import defaultdict
from contextlib import ExitStack
from functools import partial

from benchmarks.beside_felix.cluster import Cluster, Kind
from benchmarks.beside_felix.contenders import Arena, Contender, Ripstop, add_options, felix_modes
from benchmarks.beside_felix.host import Flow, Host
from benchmarks.dataplane import first_packets, stream
from benchmarks.processes import cpu_seconds
from benchmarks.report import progress, report
from ripstop.lab.sandbox import run_sandboxed

FLOWS = 6000
FLOWS_FOR_FELIX = 640
"""It has no memory of clients, and takes long over each."""
STREAM_SECONDS = 0.1
SPREAD_ENDPOINTS = 250


def start(stack: ExitStack, shape: Cluster, modes: list[str]) -> tuple[Ripstop, dict[str, Host]]:
    arena = stack.enter_context(Arena(shape))
    ripstop = stack.enter_context(arena.ripstop())
    hosts = {"conntrack": stack.enter_context(arena.conntrack_alone())}
    contenders: list[Contender] = [ripstop, *(stack.enter_context(arena.felix(m)) for m in modes)]
    for contender in contenders:
        progress(f"{shape.kind}: starting {contender.name}")
        contender.write(stream.allowance())
        contender.start()
        contender.wait_until_enforcing(shape.local)
        hosts[contender.name] = contender.host
        if contender is not ripstop:
            contender.stop()  # Its rules stay, and its periodic work disturbs nobody.
    return ripstop, hosts


def measure_first_packets(
    shape: Cluster, ripstop: Ripstop, hosts: dict[str, Host], rounds: int
) -> dict[str, float]:
    filtered = {name: host for name, host in hosts.items() if name != "conntrack"}
    candidates = first_packets.candidate_flows(shape, FLOWS)[:FLOWS]
    flows = first_packets.allowed_flows(shape, candidates, filtered)
    times: dict[str, list[float]] = defaultdict(list)
    agent_seconds = 0.0
    for number in range(rounds):
        # Any change makes the host forget the verdicts that it has remembered.
        ripstop.enforce(stream.allowance(number + 1))
        before = cpu_seconds(ripstop.pid)
        for name, host in hosts.items():
            times[name] += first_packets.microseconds(host, _share(name, flows, number))
        times["remembered"] += first_packets.microseconds(ripstop.host, flows)
        agent_seconds += cpu_seconds(ripstop.pid) - before
    medians = {name: statistics.median(each) for name, each in times.items()}
    figures = {
        "first_packet_vs_conntrack": medians["ripstop"] / medians["conntrack"],
        "remembered_vs_conntrack": medians["remembered"] / medians["conntrack"],
    }
    if felix := [time for name, time in medians.items() if name.startswith("felix")]:
        figures["first_packet_vs_felix"] = medians["ripstop"] / min(felix)
    figures |= {f"{name}_us": time for name, time in medians.items()}
    figures["agent_us"] = agent_seconds / (2 * rounds * len(flows)) * 1e6
    return figures | {"flows": len(flows), "clients": len({flow.source for flow in flows})}


def _share(name: str, flows: list[Flow], round_number: int) -> list[Flow]:
    step = max(1, len(flows) // FLOWS_FOR_FELIX) if name.startswith("felix") else 1
    return flows[round_number % step :: step]


def measure_streams(hosts: dict[str, Host], rounds: int) -> dict[str, float]:
    figures = {}
    for key, offload in (("throughput", True), ("throughput_no_offload", False)):
        rates = defaultdict(list)
        for _ in range(rounds):
            for name, host in hosts.items():
                rates[name].append(stream.gigabits(host, STREAM_SECONDS, offload=offload))
        bare = rates.pop("conntrack")
        ratios = {}
        for name, each in rates.items():
            pairs = zip(each, bare, strict=True)
            ratios[name] = statistics.median(ours / theirs for ours, theirs in pairs)
            figures[f"{name}_{key}_vs_conntrack".removeprefix("ripstop_")] = ratios[name]
        ours = ratios.pop("ripstop")
        if ratios:
            figures[f"{key}_vs_felix"] = ours / max(ratios.values())
        figures[f"conntrack_{key}_gbit"] = statistics.median(bare)
    return figures


def measure(kind: Kind, options: argparse.Namespace, modes: list[str]) -> dict[str, float]:
    local = SPREAD_ENDPOINTS if kind is Kind.SPREAD else 1
    shape = Cluster(kind, local, options.remote, options.policies)
    with ExitStack() as stack:
        ripstop, hosts = start(stack, shape, modes)
        progress(f"{kind}: measuring")
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        figures = measure_first_packets(shape, ripstop, hosts, options.rounds)
        if not kind.is_negated:
            figures |= measure_streams(hosts, 3 * options.rounds)
    figures["policies_on_endpoint"] = len(first_packets.policies_on_server(shape))
    prefix = "" if kind is Kind.STACKED else f"{kind}_"
    return {prefix + key: value for key, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench dataplane", description=__doc__)
    add_options(parser)
    parser.add_argument("--rounds", type=int, default=10)
    kinds = [Kind.STACKED, Kind.SPREAD, Kind.NEGATED, Kind.EXCLUDING]
    parser.add_argument("--kinds", nargs="+", type=Kind, choices=kinds, default=kinds)
    options = parser.parse_args()
    modes, figures = felix_modes(options), {}
    for kind in options.kinds:
        figures |= run_sandboxed(partial(measure, kind, options, modes))
    report(figures, as_json=options.json)


if __name__ == "__main__":
    main()
