"""What the flow log costs: in new connections a second, and in a flood of denied flows.

Two hosts, one with `--flow-log all` and one without, take turns at opening TCP connections between
two of their workloads. Then a third, with the highest `--flow-log-rate`, gets distinct denied flows
just as fast as its kernel passes them on, while its policy is changed again and again.
"""

import argparse
import os
import socket
import statistics
import struct
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.processes import cpu_seconds, require_root, rss_mib
from benchmarks.report import progress, report
from ripstop.daemons.defaults import HOST_FOLDER
from ripstop.flows.archive import Archive
from ripstop.flows.reader import FlowReader
from ripstop.flows.record import ALLOW, DENY, SKIPPED, FlowRecord
from ripstop.kernel.netns import NetNamespace
from ripstop.lab.cluster import Lab
from ripstop.lab.plan import plan_lab
from ripstop.manifests import Document
from tests.support.documents import manifest

HOST = "host"
ADDRESSES = {"client": "10.0.0.1", "server": "10.0.0.2"}
PORT = 443
FLOOD_RATE, FLOOD_BURST, FLOOD_PORTS = 10_000, 100, 50_000
MAX_FLOWS = 10_000_000
TURN_SECONDS = 0.1
SETTLE_SECONDS = 3.0
"""Longer than the agent leaves the kernel's count of unlogged packets unread."""
RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def policy(*more_ports: int) -> Document:
    rule = {"action": "Allow", "protocol": "TCP", "destination": {"ports": [PORT, *more_ports]}}
    spec = {"selector": "all()", "ingress": [rule], "egress": [rule]}
    return Document.from_dict(manifest("GlobalNetworkPolicy", "only-https", spec))


def workloads() -> Iterator[Document]:
    for name, address in ADDRESSES.items():
        spec = {"node": HOST, "interfaceName": f"cali{name}", "ipNetworks": [f"{address}/32"]}
        yield Document.from_dict(manifest("WorkloadEndpoint", name, spec, labels={"app": name}))


@contextmanager
def one_host(*options: str) -> Iterator[Lab]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Lab(plan_lab([*workloads(), policy()], 1), Path(folder), options) as lab,
    ):
        yield lab


def inside(lab: Lab, name: str) -> NetNamespace:
    return lab.network.topology.workloads[f"default/{name}"]


def agent_pid(lab: Lab) -> int:
    process = lab.agents[HOST].process
    assert process
    return process.pid


def final_log(lab: Lab) -> list[FlowRecord]:
    """Stops the agent, which then writes all that it still holds."""
    lab.agents[HOST].stop()
    return list(FlowReader(Archive(lab.directory / "agent-0" / HOST_FOLDER)).read())


def connections_a_second(lab: Lab) -> float:
    with inside(lab, "server").entered():
        listener = socket.create_server(("", PORT))
    # Not `accept`, which spends more time in Python than the kernel does on a handshake.
    accept, server = listener._accept, (ADDRESSES["server"], PORT)  # type: ignore[attr-defined]
    with listener, inside(lab, "client").entered():
        count, started = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < TURN_SECONDS:
            client = socket.SocketType()
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
            client.connect(server)
            accepted, _ = accept()
            client.close()
            os.close(accepted)
            count += 1
    return count / elapsed


def measure_overhead(turns: int, backend: str) -> dict[str, float]:
    with ExitStack() as stack:
        plain, logged = (
            stack.enter_context(one_host(f"--backend={backend}", f"--flow-log={which}"))
            for which in ("off", "all")
        )
        cpu_before = cpu_seconds(agent_pid(logged))
        pairs = [(connections_a_second(plain), connections_a_second(logged)) for _ in range(turns)]
        cpu = cpu_seconds(agent_pid(logged)) - cpu_before
        if not any(record.verdict == ALLOW and record.port == PORT for record in final_log(logged)):
            raise RuntimeError("the connections are not in the flow log")
    without, with_log = zip(*pairs, strict=True)
    return {
        "connections_per_s_without_log": statistics.median(without),
        "connections_per_s_with_log": statistics.median(with_log),
        "logging_overhead": statistics.median(off / on for off, on in pairs),
        "logging_agent_cpu_share": cpu / (turns * TURN_SECONDS),
    }


def flood(sender: socket.socket, flows: int) -> None:
    started = time.monotonic()
    for number in range(flows):
        if number % FLOOD_BURST == 0:
            time.sleep(max(0, started + number / FLOOD_RATE - time.monotonic()))
        address, port = divmod(number, FLOOD_PORTS)
        sender.sendto(b"", (f"198.18.0.{address + 1}", port + 1024))


def change_ms(lab: Lab, number: int) -> float:
    time.sleep(0.1)
    started = time.perf_counter()
    lab.apply([policy(1000 + number % 2)])
    return (time.perf_counter() - started) * 1000


def measure_flood(flows: int, backend: str) -> dict[str, float]:
    options = f"--backend={backend}", "--flow-log=all", f"--flow-log-rate={FLOOD_RATE}"
    with one_host(*options) as lab:
        quiet = [change_ms(lab, number) for number in range(10)]
        idle_rss = rss_mib(agent_pid(lab))
        with inside(lab, "client").entered():
            sender = socket.socket(type=socket.SOCK_DGRAM)
        with sender, ThreadPoolExecutor(1) as pool:
            sending, busy = pool.submit(flood, sender, flows), list[float]()
            while not busy or not sending.done():
                busy.append(change_ms(lab, len(busy)))
            sending.result()
        time.sleep(SETTLE_SECONDS)
        peak_rss = rss_mib(agent_pid(lab), "VmHWM")
        records = final_log(lab)
    logged = sum(r.count for r in records if r.verdict == DENY and r.protocol == socket.IPPROTO_UDP)
    skipped = sum(record.count for record in records if record.verdict == SKIPPED)
    return {
        "denied_flows": flows,
        "denied_flows_logged": logged,
        "denied_flows_counted_as_skipped": skipped,
        "agent_idle_rss_mib": idle_rss,
        "agent_peak_rss_mib": peak_rss,
        "change_ms_p50_quiet": statistics.median(quiet),
        "change_ms_p50_in_flood": statistics.median(busy),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--turns", type=int, default=150, help="of 0.1 s, for each host")
    parser.add_argument("--flows", type=int, default=100_000, help="distinct denied flows")
    parser.add_argument("--backend", default="nftables")
    arguments = parser.parse_args()
    if arguments.turns < 1 or not 1 <= arguments.flows <= MAX_FLOWS:
        parser.error(f"--turns is at least 1, and --flows is 1 to {MAX_FLOWS}")
    require_root()
    progress("new connections, without the log and with it")
    figures = measure_overhead(arguments.turns, arguments.backend)
    progress(f"{arguments.flows:,} distinct denied flows")
    figures |= measure_flood(arguments.flows, arguments.backend)
    report(figures, as_json=arguments.json)


if __name__ == "__main__":
    main()
