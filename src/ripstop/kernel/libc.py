"""The system calls that Python 3.11 lacks."""

import ctypes
import os
from pathlib import Path

CLONE_NEWNS = 0x20000
MS_NOSUID, MS_NODEV, MS_NOEXEC = 0x2, 0x4, 0x8
MS_BIND, MS_REC, MS_PRIVATE, MS_SLAVE = 0x1000, 0x4000, 0x40000, 0x80000

_libc = ctypes.CDLL(None, use_errno=True)


def system_call(name: str, *arguments: int | bytes | None) -> None:
    """For one that returns 0 on success. Raises OSError."""
    words = (ctypes.c_ulong(each) if isinstance(each, int) else each for each in arguments)
    if getattr(_libc, name)(*words) != 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")


def trim_heap() -> None:
    """Gives freed memory back to the kernel, which glibc mostly does only when it is asked."""
    if trim := getattr(_libc, "malloc_trim", None):
        trim(0)


def mount(
    source: str | Path, target: str | Path, flags: int = 0, kind: bytes | None = None
) -> None:
    try:
        system_call("mount", os.fsencode(source), os.fsencode(target), kind, flags, None)
    except OSError as error:
        raise OSError(error.errno, f"{target}: {error.strerror}") from None
