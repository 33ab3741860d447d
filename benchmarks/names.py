"""Resolve, then connect: what a domain rule adds to a lookup, and whether the first packet passes.

dnsmasq gives 100 names new addresses again and again, with a TTL of 1 s, so every answer adds an
address to the kernel. Each attempt asks dnsmasq directly, from a workload with no domain rule; then
asks the resolver from a workload that has one, and sends one TCP SYN to the answer.
"""

import argparse
import select
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from ipaddress import ip_address, ip_network
from pathlib import Path

import dns.message

from benchmarks.processes import require_root
from benchmarks.report import progress, report
from ripstop.kernel.netns import NetNamespace
from ripstop.lab.addressing import NAME_SERVER
from ripstop.lab.cluster import Lab
from ripstop.lab.plan import plan_lab
from ripstop.manifests import Document
from ripstop.rules.dns import RESOLVER
from tests.support.dnsmasq import Dnsmasq, addresses, client_socket
from tests.support.documents import manifest

NAMES = 100
PORT = 443
INTERNET = {4: ip_network("198.18.0.0/15"), 6: ip_network("2001:db8:99::/64")}
MAX_ATTEMPTS = 60_000
# A SYN is answered within the call that sends it, and is repeated only after a second.
OPEN_SECONDS, CLOSED_SECONDS = 0.5, 0.01
TO_DNS = {"action": "Allow", "protocol": "UDP", "destination": {"ports": [53]}}
BY_NAME = {
    "action": "Allow",
    "protocol": "TCP",
    "destination": {"domains": ["*.allowed.example"], "ports": [PORT]},
}


def documents() -> list[Document]:
    bodies = []
    for number, (name, rules) in enumerate({"ruled": [TO_DNS, BY_NAME], "plain": [TO_DNS]}.items()):
        nets = [f"10.0.0.{number + 1}/32", f"fd00::{number + 1}/128"]
        spec = {"node": "host", "interfaceName": f"cali{name}", "ipNetworks": nets}
        metadata = {"labels": {"app": name}, "annotations": {"ripstop/names": name}}
        policy = {"selector": f"app == '{name}'", "egress": rules}
        bodies += [
            manifest("WorkloadEndpoint", name, spec, **metadata),
            manifest("GlobalNetworkPolicy", name, policy),
        ]
    return [Document.from_dict(body) for body in bodies]


def look_up(asker: NetNamespace, server: str, name: str, version: int) -> tuple[str, float]:
    """The address, and the milliseconds from question to answer."""
    query = dns.message.make_query(name, "A" if version == 4 else "AAAA").to_wire()
    with client_socket(asker, server) as client:
        client.settimeout(10)
        client.connect((server, 53))
        started = time.perf_counter()
        client.send(query)
        answer = client.recv(512)
        elapsed = time.perf_counter() - started
    (address,) = addresses(dns.message.from_wire(answer))
    return address, elapsed * 1000


def connects(source: NetNamespace, address: str, listener: socket.socket, seconds: float) -> bool:
    with client_socket(source, address, socket.SOCK_STREAM) as client:
        client.setblocking(False)
        client.connect_ex((address, PORT))
        if not select.select([listener], [], [], seconds)[0]:
            return False
        listener.accept()[0].close()
        return True


class Trial:
    def __init__(self, stack: ExitStack, folder: Path, backend: str, server: str) -> None:
        lab = stack.enter_context(Lab(plan_lab(documents(), 1), folder, [f"--backend={backend}"]))
        topology = lab.network.topology
        outside = topology.locate(ip_address(NAME_SERVER)).namespace
        with outside.entered():
            for net in INTERNET.values():
                subprocess.run(["ip", "route", "add", "local", str(net), "dev", "lo"], check=True)
            self._listener = stack.enter_context(
                socket.create_server(("", PORT), family=socket.AF_INET6, dualstack_ipv6=True)
            )
        program = shutil.which("dnsmasq") or "/usr/sbin/dnsmasq"
        self._dnsmasq = stack.enter_context(Dnsmasq(program, outside, [NAME_SERVER], folder))
        self._ruled, self._plain = (topology.workloads[f"default/{n}"] for n in ("ruled", "plain"))
        self._server = server
        self._fresh = {version: net.hosts() for version, net in INTERNET.items()}
        self.times: dict[str, list[float]] = defaultdict(list)
        self.lost = self.leaks = 0

    def round(self, version: int) -> None:
        fresh = (str(address) for address in self._fresh[version])
        names = {f"n{number}.allowed.example": [next(fresh)] for number in range(NAMES)}
        self._dnsmasq.publish({**names, "other.example": [next(fresh)]})
        other, _ = look_up(self._ruled, self._server, "other.example", version)
        for closed in (other, names["n0.allowed.example"][0]):
            self.leaks += connects(self._ruled, closed, self._listener, CLOSED_SECONDS)
        for name in names:
            _, direct = look_up(self._plain, NAME_SERVER, name, version)
            address, ours = look_up(self._ruled, self._server, name, version)
            self.lost += not connects(self._ruled, address, self._listener, OPEN_SECONDS)
            for key, value in ("direct", direct), ("lookup", ours), ("added", ours - direct):
                self.times[key].append(value)


def measure(attempts: int, backend: str, *, as_pod: bool = False) -> dict[str, float]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        trial = Trial(stack, folder, backend, NAME_SERVER if as_pod else RESOLVER[4])
        for number in range(attempts // NAMES):
            trial.round(6 if number % 2 else 4)
    figures: dict[str, float] = {
        "attempts": len(trial.times["added"]),
        "first_packets_lost": trial.lost,
        "wrongly_open": trial.leaks,
    }
    for key, times in trial.times.items():
        figures[f"{key}_ms_p50"] = statistics.median(times)
        figures[f"{key}_ms_p99"] = statistics.quantiles(times, n=100)[-1]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--attempts", type=int, default=10_000)
    parser.add_argument("--backend", default="nftables")
    parser.add_argument("--as-pod", action="store_true", help="ask dnsmasq, not the resolver")
    arguments = parser.parse_args()
    if not NAMES <= arguments.attempts <= MAX_ATTEMPTS:
        parser.error(f"--attempts is {NAMES} to {MAX_ATTEMPTS}")
    require_root()
    progress(f"{arguments.attempts:,} times resolve, then connect")
    figures = measure(arguments.attempts, arguments.backend, as_pod=arguments.as_pod)
    report(figures, as_json=arguments.json)


if __name__ == "__main__":
    main()
