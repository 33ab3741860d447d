"""Runs a function where all that it makes ends with it, however it ends.

The function gets network, mount and PID namespaces of its own, and without root a user namespace.
The kernel then does the tidying: when the first process of a PID namespace dies it kills the
others, and namespaces, links and the scratch file system go with their last user.

    caller ─▶ keeper (outside the PID namespace) ─▶ init (PID 1) ─▶ worker (the function)

Each of them is killed when the one before it dies.
"""

import os
import pickle
import resource
import select
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TypeVar, cast

from ripstop.kernel import libc
from ripstop.kernel.netns import CLONE_NEWNET
from ripstop.lab import LabError

T = TypeVar("T")

# Covering a folder that exists needs no mount point of ours, which kill -9 would leave behind.
_COVERED = Path("/dev/shm")
SCRATCH = _COVERED / "ripstop-lab"
"""An empty folder in memory, which only the sandbox sees."""

_CLONE_NEWUSER, _CLONE_NEWPID = 0x10000000, 0x20000000
_PR_SET_PDEATHSIG = 1

_CURE = (
    "Run it as root (in a container, a privileged one), or allow unprivileged user namespaces:"
    " the sysctl user.max_user_namespaces must be above 0, and on Ubuntu"
    " kernel.apparmor_restrict_unprivileged_userns must be 0."
)


def run_sandboxed(function: Callable[[], T]) -> T:
    """Returns what the function returns, or raises what it raises. Both must be picklable.

    This forks, so call it before starting threads.
    """
    _flush()
    reading, writing = os.pipe()
    keeper = _spawn(lambda: _run_keeper(function, writing), writing)
    os.close(writing)
    try:
        with os.fdopen(reading, "rb") as results:
            result = results.read()
    finally:
        os.kill(keeper, signal.SIGTERM)
        os.waitpid(keeper, 0)
    if not result:
        raise LabError("the lab's process was killed; the machine may be out of memory")
    value, error = pickle.loads(result)
    if error:
        raise error
    return cast(T, value)


def cover_file(target: Path, replacement: Path) -> None:
    """Inside the sandbox only: show another file in the target's place."""
    libc.mount(replacement, target, libc.MS_BIND)


def die_with_parent() -> None:
    """Have the kernel kill this process when the thread that started it ends."""
    libc.system_call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)


def _spawn(body: Callable[[], None], results: int) -> int:
    parent = os.pidfd_open(os.getpid())
    try:
        return os.fork() or _run_child(body, parent, results)
    finally:
        os.close(parent)


def _run_child(body: Callable[[], None], parent: int, results: int) -> NoReturn:
    try:
        # Ctrl-C is the caller's to handle. Unlike SIG_IGN, a handler is not passed on by exec.
        signal.signal(signal.SIGINT, lambda *_: None)
        die_with_parent()
        parent_ended = select.poll()
        parent_ended.register(parent)
        if not parent_ended.poll(0):
            body()
    except BaseException as error:
        error.add_note(f"In the lab's process:\n{traceback.format_exc()}")
        _report(results, None, error)
    finally:
        os._exit(0)


def _run_keeper(function: Callable[[], object], results: int) -> None:
    try:
        _unshare()
    except OSError as error:
        raise LabError(f"cannot make the lab's namespaces ({error.strerror}). {_CURE}") from error
    init = _spawn(lambda: _run_init(function, results), results)
    # Waiting for init is waiting for the whole namespace, so the caller returns to a clean machine.
    signal.signal(signal.SIGTERM, lambda *_: os.kill(init, signal.SIGKILL))
    os.waitpid(init, 0)


def _unshare() -> None:
    flags = CLONE_NEWNET | libc.CLONE_NEWNS | _CLONE_NEWPID
    with suppress(PermissionError):
        libc.system_call("unshare", flags)
        return
    user, group = os.geteuid(), os.getegid()
    libc.system_call("unshare", flags | _CLONE_NEWUSER)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"0 {user} 1")
    Path("/proc/self/gid_map").write_text(f"0 {group} 1")


def _run_init(function: Callable[[], object], results: int) -> None:
    try:
        libc.mount("none", "/", libc.MS_REC | libc.MS_PRIVATE)
        libc.mount("proc", "/proc", libc.MS_NOSUID | libc.MS_NODEV | libc.MS_NOEXEC, b"proc")
        libc.mount("tmpfs", _COVERED, libc.MS_NOSUID | libc.MS_NODEV, b"tmpfs")
    except OSError as error:
        raise LabError(f"cannot mount inside the lab ({error.strerror}). {_CURE}") from error
    SCRATCH.mkdir(mode=0o700)
    # Each workload is held open by a descriptor, and each probe in flight by two.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # Debian leaves nft and iptables out of an ordinary user's path.
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])
    worker = _spawn(lambda: _report(results, function(), None), results)
    while os.wait()[0] != worker:
        pass


def _report(results: int, value: object, error: BaseException | None) -> None:
    _flush()
    result = pickle.dumps((value, error))
    with os.fdopen(results, "wb", closefd=False) as pipe:
        pipe.write(result)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
