"""Partitions and packet loss. They strike TCP, so the probes still reach a host that is cut off."""

import itertools
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from benchmarks.faults.machines import Machine
from ripstop.kernel.netns import NetNamespace

_tables = itertools.count()


def nft(namespace: NetNamespace, script: str) -> None:
    with namespace.entered():
        subprocess.run(["nft", "-f", "-"], input=script, text=True, check=True)


@contextmanager
def severed(
    router: NetNamespace, side: Sequence[Machine], other: Sequence[Machine] = (), percent: int = 100
) -> Iterator[None]:
    """Silently drops that share of the packets between the sides; no `other` means all others."""
    table = f"ip cut{next(_tables)}"
    chance = f"numgen random mod 100 < {percent}" if percent < 100 else ""
    rules = [
        f"meta l4proto tcp {_among(near, side)} {_among(far, other)} {chance} drop"
        for near, far in (("saddr", "daddr"), ("daddr", "saddr"))
    ]
    chain = "\n".join(["type filter hook forward priority 0", *rules])
    nft(router, f"table {table} {{\nchain cut {{\n{chain}\n}}\n}}\n")
    try:
        yield
    finally:
        nft(router, f"delete table {table}\n")


@contextmanager
def blackholed(router: NetNamespace, machine: Machine) -> Iterator[None]:
    """No firewall of a host drops these packets, so the probes are lost and not denied."""
    route = ["blackhole", f"{machine.address}/32", "table", "1"]
    rule = ["to", str(machine.address), "ipproto", "udp", "table", "1"]
    with router.entered():
        subprocess.run(["ip", "route", "add", *route], check=True)
        subprocess.run(["ip", "rule", "add", *rule], check=True)
    yield
    with router.entered():
        subprocess.run(["ip", "rule", "del", *rule], check=True)
        subprocess.run(["ip", "route", "del", *route], check=True)


def _among(field: str, machines: Sequence[Machine]) -> str:
    addresses = ", ".join(str(machine.address) for machine in machines)
    return f"ip {field} {{ {addresses} }}" if machines else ""
