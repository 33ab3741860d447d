"""How soon a host enforces a change, how soon after a cold start, and in how much memory.

Ripstop and each mode of Felix run one after another on the same etcd. A change is timed from the
start of its write until a probe, sent every millisecond, meets the new verdict. Changes are of
four sorts, in turn, with a pause that keeps Felix clear of its own rate limit. Each ratio is to
the mode of Felix that is best at it.

There are two clusters. In `spread`, about 25 of the policies select each local endpoint. In
`stacked`, all of them select the only one, and its keys begin with `stacked_`. A cold start and
`agent_rss_vs_felix` are of the agent alone; `with_controller_rss_vs_felix` adds the controller.

Felix's nftables mode needs an nft on the PATH that can replace a rule that has a range in a list,
as 1.1.3 can. On that, 1.0.6 aborts, and Felix then builds its table anew, with empty IP sets.
"""

import argparse
import random
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial
from typing import NamedTuple

from benchmarks.beside_felix import cluster
from benchmarks.beside_felix.cluster import SWITCHED_PORT, Cluster, Kind
from benchmarks.beside_felix.contenders import Arena, Contender, add_options, felix_modes
from benchmarks.beside_felix.host import Flow
from benchmarks.processes import cpu_seconds, rss_mib
from benchmarks.report import progress, report
from ripstop.lab.sandbox import run_sandboxed

PAUSE_SECONDS = 0.1
PROBE_SECONDS = 0.001
SORTS = 4
_REPLACING = (
    "nft 'add table ip t; add chain ip t c; add rule ip t c counter'"
    " && nft 'replace rule ip t c handle 2 udp dport { 1-5, 9 }'"
)
RATIOS = {
    "change_vs_felix": "change_p99_ms",
    "change_p50_vs_felix": "change_p50_ms",
    "remote_label_vs_felix": "remote_label_p50_ms",
    "cold_start_vs_felix": "cold_start_s",
    "agent_rss_vs_felix": "rss_mib",
}


class Change(NamedTuple):
    sort: str
    flow: Flow
    opening: Callable[[], None]
    closing: Callable[[], None]


def _allowing(source: cluster.Manifest) -> cluster.Manifest:
    return cluster.rule("Allow", source, [SWITCHED_PORT])


def _switches(shape: Cluster) -> list[cluster.Manifest]:
    """The policies through which a label opens the port."""
    order = shape.policy_count / 2
    guests = {"ingress": [_allowing({"selector": "has(guest)"})]}
    return [
        cluster.policy("guests", "default", order + 0.1, "all()", guests),
        cluster.policy(
            "public", "default", order + 0.2, "has(public)", {"ingress": [_allowing({})]}
        ),
    ]


def changes(shape: Cluster, contender: Contender) -> Iterator[Change]:
    rng, write = random.Random(0), partial(partial, contender.write)
    while True:
        number = rng.randrange(shape.policy_count // 10, shape.policy_count - 1)
        client, server = rng.randrange(shape.remote), number % shape.local
        flow = Flow(cluster.remote_address(client), cluster.local_address(server), SWITCHED_PORT)
        remote, local = (
            partial(shape.remote_endpoint, client),
            partial(shape.local_endpoint, server),
        )
        yield Change("remote_label", flow, write(remote(guest="yes")), write(remote()))
        yield Change("local_label", flow, write(local(public="yes")), write(local()))

        old = shape.policies[number]
        added = _allowing({"selector": f"app == '{remote()['metadata']['labels']['app']}'"})
        edited = deepcopy(old)
        edited["spec"]["ingress"].insert(0, added)
        yield Change("policy_edit", flow, write(edited), write(old))
        subject = old["spec"]["selector"]
        new = cluster.policy("new", "default", number + 0.5, subject, {"ingress": [added]})
        yield Change("policy_add", flow, write(new), partial(contender.delete, new))


def time_changes(
    shape: Cluster, contender: Contender, options: argparse.Namespace
) -> dict[str, float]:
    times, source, jitter = defaultdict(list), changes(shape, contender), random.Random(0)
    passes, deadline = contender.host.passes, time.monotonic() + options.max_seconds
    with ThreadPoolExecutor(1) as writer:
        for number in range(options.changes // 2):
            if number and number % SORTS == 0 and time.monotonic() > deadline:
                break
            sort, flow, opening, closing = next(source)
            for act, wanted in ((opening, True), (closing, False)):
                time.sleep(PAUSE_SECONDS * jitter.uniform(1, 1.2))
                if passes(flow) == wanted:
                    raise RuntimeError(f"{contender.name} has the wrong verdict for {flow}")
                started = time.perf_counter()
                written = writer.submit(act)
                contender.wait(lambda f=flow, w=wanted: passes(f) == w, PROBE_SECONDS)
                times[sort].append((time.perf_counter() - started) * 1000)
                written.result()
    every = [each for some in times.values() for each in some]
    return {
        "changes": len(every),
        "change_p99_ms": statistics.quantiles(every, n=100, method="inclusive")[-1],
        "change_p50_ms": statistics.median(every),
        **{f"{sort}_p50_ms": statistics.median(some) for sort, some in times.items()},
    }


def measure_one(
    shape: Cluster, contender: Contender, options: argparse.Namespace
) -> dict[str, float]:
    """A cold start is of a new process, with nothing on disk and nothing in the kernel."""
    progress(f"{shape.kind}, {contender.name}:")
    contender.write(*_switches(shape))
    started = time.perf_counter()
    contender.start()
    contender.wait_until_enforcing(shape.local)
    figures = {"cold_start_s": time.perf_counter() - started}
    time.sleep(figures["cold_start_s"])  # Whatever is left to do after a start is no change's cost.
    contender.wait_until_idle()
    figures |= time_changes(shape, contender, options)
    time.sleep(1)
    contender.wait_until_idle()
    before = cpu_seconds(contender.pid)
    time.sleep(options.idle_seconds)
    figures["idle_cpu"] = (cpu_seconds(contender.pid) - before) / options.idle_seconds
    figures |= {"rss_mib": rss_mib(contender.pid), "peak_rss_mib": rss_mib(contender.pid, "VmHWM")}
    progress("  " + ", ".join(f"{key} {value:.3g}" for key, value in figures.items()))
    return figures


def measure(kind: Kind, options: argparse.Namespace, modes: list[str]) -> dict[str, float]:
    local = options.local if kind is Kind.SPREAD else 1
    shape = Cluster(kind, local, options.remote, options.policies)
    felix = {}
    with Arena(shape) as arena:
        with arena.ripstop() as ripstop:
            ours = measure_one(shape, ripstop, options)
            ours["controller_rss_mib"] = rss_mib(ripstop.controller.process.pid)
        for mode in modes:
            with arena.felix(mode) as contender:
                try:
                    felix[contender.name] = measure_one(shape, contender, options)
                except (RuntimeError, TimeoutError) as error:
                    progress(f"  left out: {error}")
    figures = {
        ratio: ours[key] / min(each[key] for each in felix.values())
        for ratio, key in (RATIOS.items() if felix else ())
    }
    if felix:
        both = ours["rss_mib"] + ours["controller_rss_mib"]
        figures["with_controller_rss_vs_felix"] = both / min(f["rss_mib"] for f in felix.values())
    for name, each in {"ripstop": ours, **felix}.items():
        figures |= {f"{name}_{key}": value for key, value in each.items()}
    prefix = "" if kind is Kind.SPREAD else f"{kind}_"
    return {prefix + key: value for key, value in figures.items()}


def usable_modes(options: argparse.Namespace) -> list[str]:
    modes = felix_modes(options)
    if "nftables" in modes:
        tried = subprocess.run(["unshare", "--net", "sh", "-c", _REPLACING], capture_output=True)
        if tried.returncode:
            progress(f"Felix's nftables mode is left out; see --help.\n{tried.stderr.decode()}")
            modes.remove("nftables")
    return modes


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench converge", description=__doc__)
    add_options(parser)
    parser.add_argument("--local", type=int, default=250, help="endpoints on the host, if spread")
    parser.add_argument("--changes", type=int, default=200)
    parser.add_argument(
        "--max-seconds", type=float, default=120, help="after this a slow contender makes no more"
    )
    parser.add_argument("--idle-seconds", type=float, default=6)
    kinds = [Kind.SPREAD, Kind.STACKED]
    parser.add_argument("--kinds", nargs="+", type=Kind, choices=list(Kind), default=kinds)
    options = parser.parse_args()
    modes, figures = usable_modes(options), {}
    for kind in options.kinds:
        figures |= run_sandboxed(partial(measure, kind, options, modes))
    report(figures, as_json=options.json)


if __name__ == "__main__":
    main()
