"""Moves this process into a workload's network, and becomes the workload's command."""

import os
import signal
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NoReturn

from ripstop.agent.local.client import AgentClient, Lease
from ripstop.integrations.run import resolv_conf
from ripstop.kernel.libc import CLONE_NEWNS, MS_BIND, MS_REC, MS_SLAVE, mount, system_call
from ripstop.kernel.netns import NetNamespace

# The C library asks these daemons first, and they would answer from the host's network.
_HOSTS_LOOKUP_SOCKETS = ("/run/systemd/resolve/io.systemd.Resolve", "/run/nscd/socket")
_INTERFACES_IN_SYS = ("devices/virtual/net", "class/net")


def enter_workload(agent: AgentClient, workload: Mapping[str, Any]) -> Lease:
    """It is detached when this process ends. Needs root, and a process with one thread.

    Raises `AgentError` or `OSError`, after which the process should end.
    """
    with NetNamespace.create() as namespace:
        lease = agent.attach(namespace.fd, workload, until_exit=True)
        namespace.join()
    system_call("unshare", CLONE_NEWNS)
    # The host's later mounts still show here, and ours never show there.
    mount("none", "/", MS_REC | MS_SLAVE)
    resolv_conf.install(_resolvers(lease))
    for path in filter(os.path.exists, _HOSTS_LOOKUP_SOCKETS):
        mount(os.devnull, path, MS_BIND)
    with suppress(OSError):  # inside a container, /sys may be closed to this
        _show_own_interfaces()
    return lease


def given_environment() -> dict[str, str]:
    """As this process was started. Python has since added LC_CTYPE, if the locale was C."""
    pairs = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return {name: value for name, _, value in (pair.partition("=") for pair in pairs) if name}


def execute(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Leaves no trace of the Python that ran before it. Raises OSError or ValueError."""
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], list(command), environment)


def _resolvers(lease: Lease) -> str:
    search = [f"search {' '.join(lease.search)}\n"] if lease.search else []
    return "".join([*(f"nameserver {address}\n" for address in lease.nameservers), *search])


def _show_own_interfaces() -> None:
    """/sys shows the network of whoever mounted it. A whole new one would hide the cgroups."""
    folder = Path(tempfile.mkdtemp(prefix="ripstop-sys-"))
    with ExitStack() as undo:
        undo.callback(folder.rmdir)
        mount("sysfs", folder, kind=b"sysfs")
        undo.callback(system_call, "umount", bytes(folder))
        for part in _INTERFACES_IN_SYS:
            mount(folder / part, f"/sys/{part}", MS_BIND)
