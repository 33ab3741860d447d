"""Following the processes that a test started, and starting them without privileges."""

import os
import select
import subprocess
import time
from pathlib import Path

from tests.support.peers import missing


def descendants(pid):
    """The ids of every process below this one."""
    children = {}
    # A glob would look at each file first, and fail on a process that is just ending.
    for process in (each for each in Path("/proc").iterdir() if each.name.isdigit()):
        try:
            parent = int((process / "stat").read_bytes().rpartition(b")")[2].split()[1])
        except OSError:
            continue
        children.setdefault(parent, []).append(int(process.name))
    found = list(children.get(pid, ()))
    for child in found:
        found += children.get(child, ())
    return found


def ended(pids, patience=60):
    deadline = time.monotonic() + patience
    for pid in pids:
        try:
            handle = os.pidfd_open(pid)
        except ProcessLookupError:
            continue
        poll = select.poll()
        poll.register(handle)
        done = poll.poll(max(0, deadline - time.monotonic()) * 1000)
        os.close(handle)
        if not done:
            return False
    return True


def unprivileged():
    """Put before a command, to run it as an ordinary user who can still read our files."""
    prefix = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
    if subprocess.run([*prefix, "unshare", "--map-root-user", "--net", "true"]).returncode:
        missing("unprivileged user namespaces")
    return prefix
