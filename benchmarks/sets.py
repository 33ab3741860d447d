"""What a long block list costs: loading it beside `nft -f`, and adding one network to it.

The networks are random, do not overlap, and have prefix lengths from 22 to 32. Loading is the
whole of `ripstop ban --wait`. What the agent uses while idle is taken off its CPU for an addition.
"""

import argparse
import os
import random
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack
from ipaddress import IPv4Network
from pathlib import Path

from benchmarks.processes import cpu_seconds, require_root, rss_mib
from benchmarks.report import progress, report
from ripstop.kernel.netns import NetNamespace
from ripstop.lab.daemon import RIPSTOP, Daemon
from ripstop.protocols.admin import AdminClient

ADDITIONS = 5
IDLE_SECONDS = 6
# For what the agent does after it has reported, such as writing its second bank.
QUIET_SECONDS, QUIET_CPU = 0.25, 0.005


def random_networks(count: int) -> list[str]:
    rng = random.Random(0)
    blocks = rng.sample(range(1 << 14, 127 << 14), count)
    nets = ((block << 10 | rng.getrandbits(10), rng.randint(22, 32)) for block in blocks)
    return [str(IPv4Network(net, strict=False)).removesuffix("/32") for net in nets]


def nft_seconds(folder: Path, networks: list[str]) -> float:
    members = f"type ipv4_addr; flags interval; elements = {{ {', '.join(networks)} }}"
    (script := folder / "set.nft").write_text(f"table ip t {{\nset s {{ {members}\n}}\n}}\n")
    with NetNamespace.create() as namespace, namespace.entered():
        started = time.perf_counter()
        subprocess.run(["nft", "-f", script], check=True)
        return time.perf_counter() - started


class Cluster:
    """A controller and one agent, with default settings."""

    def __init__(self, stack: ExitStack) -> None:
        self.folder = folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        host = stack.enter_context(NetNamespace.create())
        self._address = f"unix:{folder}/controller.sock"
        for name, flags in (
            ("controller", [f"--listen={self._address}"]),
            ("agent", [f"--controller={self._address}", "--name=bench"]),
        ):
            command = [*RIPSTOP, name, "--config=/dev/null", f"--data={folder / name}", *flags]
            daemon = Daemon(name, command, host, folder / f"{name}.log")
            daemon.start()
            stack.callback(daemon.stop)
            while not (folder / "controller.sock").exists():
                daemon.check()
                time.sleep(0.05)
        self.idle_share = 0.0
        assert daemon.process
        self.agent = daemon.process.pid
        with AdminClient([self._address]) as admin:
            if admin.wait(admin.status().revision, 60, ["bench"]):
                raise SystemExit("the agent did not start")

    def ban(self, networks: list[str]) -> tuple[float, float]:
        """The whole command's time until the list is enforced, and the agent's CPU for it."""
        (feed := self.folder / "feed.txt").write_text("\n".join(networks))
        command = [*RIPSTOP, "ban", "--list=feed", f"--file={feed}", "--wait", "--timeout=5m"]
        settings = {"RIPSTOP_CONTROLLER": self._address, "RIPSTOP_CONFIG": os.devnull}
        before, started = self._cpu_when_quiet(), time.perf_counter()
        subprocess.run(command, env=os.environ | settings, check=True, stdout=subprocess.DEVNULL)
        seconds, cpu = time.perf_counter() - started, self._cpu_when_quiet() - before
        return seconds, cpu - (time.perf_counter() - started) * self.idle_share

    def measure_idling(self) -> None:
        """A longer list takes the command longer to read, and meanwhile the agent only idles."""
        before = self._cpu_when_quiet()
        time.sleep(IDLE_SECONDS)
        self.idle_share = (cpu_seconds(self.agent) - before) / IDLE_SECONDS

    def _cpu_when_quiet(self) -> float:
        before, now = -1.0, cpu_seconds(self.agent)
        while now - before > QUIET_CPU:
            time.sleep(QUIET_SECONDS)
            before, now = now, cpu_seconds(self.agent)
        return now


def measure(count: int) -> dict[str, float]:
    progress(f"a list of {count:,} networks")
    networks = random_networks(count + ADDITIONS)
    with ExitStack() as stack:
        cluster = Cluster(stack)
        nft = nft_seconds(cluster.folder, networks[:count])
        load, load_cpu = cluster.ban(networks[:count])
        cluster.measure_idling()
        additions = [cluster.ban(networks[: count + n + 1]) for n in range(ADDITIONS)]
        return {
            "nft_s": nft,
            "load_s": load,
            "load_agent_cpu_s": load_cpu,
            "refresh_s": statistics.median(seconds for seconds, _ in additions),
            "one_network_agent_cpu_ms": statistics.median(cpu for _, cpu in additions) * 1000,
            "agent_idle_cpu_ms_per_s": cluster.idle_share * 1000,
            "agent_rss_mib": rss_mib(cluster.agent),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--networks", type=int, default=200_000)
    arguments = parser.parse_args()
    require_root()
    tenth, whole = measure(arguments.networks // 10), measure(arguments.networks)
    key = "one_network_agent_cpu_ms"
    figures = {
        "networks": arguments.networks,
        **whole,
        f"{key}_at_a_tenth": tenth[key],
        "one_network_growth_10x": whole[key] / tenth[key],
        "load_vs_nft": whole["load_s"] / whole["nft_s"],
    }
    report(figures, as_json=arguments.json)


if __name__ == "__main__":
    main()
