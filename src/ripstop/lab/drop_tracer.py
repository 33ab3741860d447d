"""Sees a host's firewall drop a probe, so that silence alone never counts as a deny.

A table of the lab's own logs every probe before and after all other chains of each netfilter hook.
What went into a hook and did not come out was dropped there, whoever wrote the rules. The table
only logs, so it changes no verdict. A lost log message could look like a drop, so an overflow is an
error.
"""

import subprocess
from collections.abc import Iterator
from typing import NamedTuple

from ripstop.kernel.netns import NetNamespace
from ripstop.kernel.nflog import LogReader, open_log
from ripstop.lab import LabError
from ripstop.lab.packets import FlowKey, packet_key

PROBE_DSCP = 40
"""Marks a probe and its answer. Unless it is a multiple of 8, the kernel derives a queueing
priority from it, and the probe would not take the same way through the rules as other packets."""

_HOOKS = ("prerouting", "input", "forward", "output", "postrouting")
_GROUP = 7357


class TraceEvent(NamedTuple):
    key: FlowKey
    host: str
    hook: str
    entering: bool


def _ruleset() -> str:
    lines = ["add table inet lab_witness", "flush table inet lab_witness"]
    for hook in _HOOKS:
        for side, priority in (("before", -10_000), ("after", 10_000)):
            chain = f"inet lab_witness {side}_{hook}"
            log = f'log prefix "{side} {hook}" group {_GROUP} snaplen 64 queue-threshold 1'
            lines.append(f"add chain {chain} {{ type filter hook {hook} priority {priority}; }}")
            lines += [f"add rule {chain} {ip} dscp {PROBE_DSCP} {log}" for ip in ("ip", "ip6")]
    return "\n".join(lines) + "\n"


class DropTracer:
    def __init__(self, host: str, namespace: NetNamespace) -> None:
        self._host = host
        self._namespace = namespace
        self.install()
        try:
            with namespace.entered():
                self._socket = open_log(_GROUP)
        except OSError as error:
            cure = "try: modprobe nfnetlink_log"
            raise LabError(f"cannot read the packet log ({error}); {cure}") from None
        self._log = LogReader(self._socket)

    def install(self) -> None:
        """Harmless if the table is there already."""
        try:
            with self._namespace.entered():
                done = subprocess.run(
                    ["nft", "-f", "-"], input=_ruleset(), capture_output=True, text=True
                )
        except FileNotFoundError:
            raise LabError("the lab needs nft; install the package nftables") from None
        if done.returncode:
            reason = done.stderr.strip().partition("\n")[0]
            raise LabError(f"the lab needs a kernel with nftables and its log statement: {reason}")

    def fileno(self) -> int:
        return self._socket.fileno()

    def events(self) -> Iterator[TraceEvent]:
        """Those that have come since the last call."""
        for prefix, packet in self._log.read():
            side, hook = prefix.split()
            yield TraceEvent(packet_key(packet), self._host, hook, side == "before")
        if self._log.overflowed:
            self._log.overflowed = False
            raise LabError(f"the packet log of {self._host} overflowed")

    def close(self) -> None:
        self._socket.close()
