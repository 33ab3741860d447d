"""Ripstop, Java Hadoop and grpcio on the same protobuf echo, over one loopback connection.

Client and server are separate processes. Samples are taken in rotation, so that a disturbance
falls on all alike, and each figure is the median of its samples, in calls a second.

Ripstop has its default install and settings. Its blocking client makes one call at a time, and its
asyncio client more. The keys that begin with thread_handlers are for plain handlers, and those that
name no handlers for inline ones. They compare with Java's usual client, a thread for each call in
flight, and with the better of grpcio's two. The other combinations are reported beside them.
"""

import argparse
import statistics
from collections import defaultdict
from typing import NamedTuple

from benchmarks.report import progress, report
from benchmarks.rpc.processes import Peers


class Pair(NamedTuple):
    client: str
    style: str
    """Either threads or async; or natural: threads for one call in flight, async for more."""
    server: str


PAIRS = {
    "ripstop_inline": Pair("ripstop client", "natural", "ripstop server inline"),
    "ripstop_async": Pair("ripstop client", "natural", "ripstop server async"),
    "ripstop_threads": Pair("ripstop client", "natural", "ripstop server threads"),
    "ripstop_uvloop": Pair("ripstop client uvloop", "natural", "ripstop server inline"),
    "ripstop_failover": Pair("ripstop client failover", "natural", "ripstop server inline"),
    "java": Pair("java client", "threads", "java server"),
    "java_async": Pair("java client", "async", "java server"),
    "grpcio_aio": Pair("grpcio client", "async", "grpcio server async"),
    "grpcio_threads": Pair("grpcio client", "threads", "grpcio server threads"),
    "ripstop_to_java": Pair("ripstop client", "natural", "java server"),
    "java_to_ripstop": Pair("java client", "threads", "ripstop server inline"),
}
SMALL, LARGE = 100, 1_000_000
LARGE_PAIRS = ("ripstop_inline", "ripstop_threads", "java", "grpcio_aio")
JVM_WARM_UP_CALLS = {SMALL: 200_000, LARGE: 1000}

# Each is the first figure divided by the best of the others.
RATIOS = {
    "pipelined_vs_java": ("ripstop_inline_100b_64", "java_100b_64"),
    "sequential_vs_java": ("ripstop_inline_100b_1", "java_100b_1"),
    "pipelined_vs_grpcio": (
        "ripstop_inline_100b_64",
        "grpcio_aio_100b_64",
        "grpcio_threads_100b_64",
    ),
    "server_rss_vs_java": ("ripstop_server_rss_mib", "java_server_rss_mib"),
    "pipelined_vs_java_async_client": ("ripstop_inline_100b_64", "java_async_100b_64"),
    "async_handlers_pipelined_vs_java": ("ripstop_async_100b_64", "java_100b_64"),
    "async_handlers_sequential_vs_java": ("ripstop_async_100b_1", "java_100b_1"),
    "thread_handlers_pipelined_vs_java": ("ripstop_threads_100b_64", "java_100b_64"),
    "thread_handlers_sequential_vs_java": ("ripstop_threads_100b_1", "java_100b_1"),
    "uvloop_client_pipelined_vs_java": ("ripstop_uvloop_100b_64", "java_100b_64"),
    "failover_sequential_vs_one_address": ("ripstop_failover_100b_1", "ripstop_inline_100b_1"),
    "failover_pipelined_vs_one_address": ("ripstop_failover_100b_64", "ripstop_inline_100b_64"),
    "server_vs_java_under_our_client": ("ripstop_inline_100b_64", "ripstop_to_java_100b_64"),
    "server_vs_java_under_java_client": ("java_to_ripstop_100b_64", "java_100b_64"),
    "large_sequential_vs_java": ("ripstop_inline_1mb_1", "java_1mb_1"),
    "large_pipelined_vs_java": ("ripstop_inline_1mb_64", "java_1mb_64"),
}


def sample(peers, pair, size, in_flight, seconds):
    natural = "threads" if in_flight == 1 else "async"
    style = natural if pair.style == "natural" else pair.style
    return peers.calls_per_second(pair.client, style, pair.server, size, in_flight, seconds)


def warm_up(peers, pairs, size):
    for name, pair in pairs.items():
        progress(f"warming up {name}")
        if name == "java":
            calls = 0
            while calls < JVM_WARM_UP_CALLS[size]:
                calls += sample(peers, pair, size, 64, 1) + sample(peers, pair, size, 1, 1)
        sample(peers, pair, size, 8, 1 if "java" in name else 0.2)


def measure(peers, pairs, size, depths, rounds, seconds):
    samples = defaultdict(list)
    for number in range(1, rounds + 1):
        progress(f"{size:,} bytes, {depths} in flight: round {number} of {rounds}")
        for in_flight in depths:
            for name, pair in pairs.items():
                key = f"{name}_{'100b' if size == SMALL else '1mb'}_{in_flight}"
                samples[key].append(sample(peers, pair, size, in_flight, seconds))
    return {key: round(statistics.median(rates)) for key, rates in samples.items()}


def measure_small(peers, pairs, options):
    warm_up(peers, pairs, SMALL)
    usual = [depth for depth in options.in_flight if depth <= 64]
    deep = [depth for depth in options.in_flight if depth > 64]
    figures = measure(peers, pairs, SMALL, usual, options.rounds, options.seconds)
    for name, key in ("ripstop_inline", "ripstop_server_rss_mib"), ("java", "java_server_rss_mib"):
        if name in pairs and usual:
            figures[key] = peers.resident_mib(pairs[name].server)
    if deep:
        figures |= measure(peers, pairs, SMALL, deep, min(options.rounds, 3), options.seconds)
    return figures


def measure_large(peers, pairs, options):
    pairs = {name: pair for name, pair in pairs.items() if name in LARGE_PAIRS}
    peers.retire(keep=[peer for pair in pairs.values() for peer in pair])
    warm_up(peers, pairs, LARGE)
    usual = [depth for depth in options.in_flight if depth <= 64]
    deep = [depth for depth in options.in_flight if depth > 64]
    figures = measure(peers, pairs, LARGE, usual, min(options.rounds, 3), options.seconds)
    # A gigabyte in flight: one pair at a time, and once. Java goes first, while it is warm.
    for name in sorted(pairs, key=lambda name: name != "java") if deep else ():
        peers.retire(keep=pairs[name])
        figures |= measure(peers, {name: pairs[name]}, LARGE, deep, 1, 2 * options.seconds)
    return figures


def main():
    parser = argparse.ArgumentParser(
        prog="./dev bench rpc",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--pairs", nargs="+", choices=PAIRS, default=list(PAIRS), metavar="PAIR")
    parser.add_argument("--payloads", nargs="+", choices=["100b", "1mb"], default=["100b", "1mb"])
    parser.add_argument("--in-flight", nargs="+", type=int, default=[1, 64, 1000], metavar="N")
    parser.add_argument("--rounds", type=int, default=5, help="samples of each figure")
    parser.add_argument("--seconds", type=float, default=0.6, help="the length of a sample")
    options = parser.parse_args()

    pairs = {name: PAIRS[name] for name in options.pairs}
    figures = {}
    with Peers() as peers:
        if "100b" in options.payloads:
            figures |= measure_small(peers, pairs, options)
        if "1mb" in options.payloads:
            figures |= measure_large(peers, pairs, options)
    ratios = {
        key: figures[ours] / max(figures[other] for other in others)
        for key, (ours, *others) in RATIOS.items()
        if figures.keys() >= {ours, *others}
    }
    report(ratios | figures, as_json=options.json)


if __name__ == "__main__":
    main()
