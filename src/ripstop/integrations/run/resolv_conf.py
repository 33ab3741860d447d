"""Gives a workload its own /etc/resolv.conf, and keeps it there.

When the host renames a new file over its own, as dhclient does, the kernel removes every mount on
the old one. So a small process stays in the workload's mount namespace, and mounts it again.
"""

import os
import select
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from ripstop.kernel.libc import MS_BIND, mount

PATH = "/etc/resolv.conf"
_RETRY_MS = 100


def install(text: str) -> None:
    """For as long as this process lives, whatever it becomes."""
    if os.path.lexists(PATH):
        _mount(text)
    workload = os.pidfd_open(os.getpid())
    try:
        # By way of a shell that ends at once, or the command would find a child of its own.
        watcher = [sys.executable, "-P", "-m", __name__, str(workload), text]
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *watcher],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            pass_fds=[workload],
            start_new_session=True,
            check=False,
        )
    finally:
        os.close(workload)


def _mount(text: str) -> None:
    """Over a symlink itself: a mount over its target would end when the host replaces that."""
    place = os.open(PATH, os.O_PATH | os.O_NOFOLLOW)
    try:
        with tempfile.NamedTemporaryFile("w", prefix="ripstop-resolv-") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(text)
            file.flush()
            mount(file.name, f"/proc/self/fd/{place}", MS_BIND)
    finally:
        os.close(place)


def _watch(workload: int, text: str) -> None:
    with Path("/proc/self/mountinfo").open("rb") as mounts:
        events = select.poll()
        events.register(mounts, select.POLLPRI)
        events.register(workload, select.POLLIN)
        while True:
            mounts.seek(0)
            is_mounted = f" {PATH} ".encode() in mounts.read()
            if not is_mounted:
                with suppress(OSError):  # The host may have none just now.
                    _mount(text)
            if workload in dict(events.poll(None if is_mounted else _RETRY_MS)):
                return


if __name__ == "__main__":
    _watch(int(sys.argv[1]), sys.argv[2])
