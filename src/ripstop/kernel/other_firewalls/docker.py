"""Rules that get round the policy which Docker gives FORWARD, added each time that it starts.

They go at the end of that chain. In DOCKER-USER they would come before Docker's own rules, and let
workloads into its internal networks, and the containers there out.
"""

import shlex
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from ripstop.kernel.other_firewalls.listing import IPTABLES, run
from ripstop.kernel.other_firewalls.traffic import Traffic
from ripstop.plumbing.cure_marks import COMMENT
from ripstop.plumbing.files import replace_file

_DROP_IN = Path("/etc/systemd/system/docker.service.d/ripstop.conf")
_SYSTEMD_RUNS = Path("/run/systemd/system")
_COMMENT = f"-m comment --comment {COMMENT}"


def may_block_at_next_start() -> bool:
    """It sets the policy whenever it starts before the first workload, as after most reboots."""
    if _DROP_IN.exists() or not _SYSTEMD_RUNS.is_dir():
        return False
    try:
        run("systemctl", "--quiet", "is-active", "docker.service")
    except OSError:
        return False
    return True


def allow(_: Collection[Traffic], prefixes: tuple[str, ...]) -> Iterator[str]:
    rules = [f"FORWARD -{side} {p}+ {_COMMENT} -j ACCEPT" for p in prefixes for side in "io"]
    commands = [
        f"{program} -w -C {rule} 2>/dev/null || {program} -w -A {rule}"
        for program in filter(shutil.which, IPTABLES.values())
        for rule in rules
    ]
    for command in commands:
        with suppress(OSError):  # The kernel may have no IPv6. What stays blocked is reported.
            run("sh", "-c", command)
    yield "added rules for workloads at the end of iptables' FORWARD chain"
    if not _SYSTEMD_RUNS.is_dir():
        raise OSError("without systemd, you must add those rules again after a reboot")
    lines = ["# Written by `ripstop doctor --fix`, and removed by `ripstop cleanup`.", "[Service]"]
    # Before it: Docker restarts its containers before it says that it has started.
    lines += (f"ExecStartPre=-/bin/sh -c '{command.replace('%', '%%')}'" for command in commands)
    _DROP_IN.parent.mkdir(exist_ok=True)
    replace_file(_DROP_IN, "".join(f"{line}\n" for line in lines).encode(), 0o644)
    run("systemctl", "daemon-reload")
    yield f"wrote {_DROP_IN}"


def withdraw(_: Collection[int]) -> Iterator[str]:
    if not _DROP_IN.exists():
        return
    for program in filter(shutil.which, IPTABLES.values()):
        with suppress(OSError):
            for line in run(program, "-w", "-S", "FORWARD").splitlines():
                if f" {_COMMENT} " in line:
                    run(program, "-w", "-D", *shlex.split(line)[1:])
    _DROP_IN.unlink()
    with suppress(OSError):
        _DROP_IN.parent.rmdir()
    if _SYSTEMD_RUNS.is_dir():
        run("systemctl", "daemon-reload")
    yield f"the file {_DROP_IN}, and its rules"
