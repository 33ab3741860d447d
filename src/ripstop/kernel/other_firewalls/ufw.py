"""Rules of ufw's own, which a comment marks as ours. They go last, so the user's denies hold."""

import shlex
from collections.abc import Collection, Iterator
from pathlib import Path

from ripstop.kernel.other_firewalls.listing import run
from ripstop.kernel.other_firewalls.traffic import Traffic
from ripstop.plumbing.cure_marks import COMMENT

_COMMENT = ["comment", COMMENT]
_SAVED_RULES = Path("/etc/ufw/user.rules"), Path("/etc/ufw/user6.rules")


def allow(needed: Collection[Traffic], prefixes: tuple[str, ...]) -> Iterator[str]:
    for rule in dict.fromkeys(rule for each in needed for rule in _rules(each, prefixes)):
        run("ufw", *rule.split(), *_COMMENT)
        yield f"added the ufw rule `{rule}`"


def _rules(traffic: Traffic, prefixes: tuple[str, ...]) -> list[str]:
    if traffic.kind == "workloads":
        return [f"route allow {way} on {prefix}+" for prefix in prefixes for way in ("in", "out")]
    if traffic.kind == "dns":
        return [f"allow in on {prefix}+ to any port {traffic.port}" for prefix in prefixes]
    return [f"allow {traffic.kind} {traffic.port}/{traffic.protocol}"]


def withdraw(kept_ports: Collection[int]) -> Iterator[str]:
    mark = f"comment={_COMMENT[1].encode().hex()}\n".encode()
    if not any(path.exists() and mark in path.read_bytes() for path in _SAVED_RULES):
        return
    kept = [["allow", f"{port}/tcp"] for port in kept_ports]
    for line in run("ufw", "show", "added").splitlines():
        if line.endswith(f" comment '{_COMMENT[1]}'"):
            rule = shlex.split(line)[1:-2]
            if rule not in kept:
                place = int(rule[0] == "route")
                run("ufw", *rule[:place], "delete", *rule[place:])
                yield f"the ufw rule `{' '.join(rule)}`"
