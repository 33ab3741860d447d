"""Waiting until the packets that were on their way through the kernel have left it."""

import ctypes
import platform
import time

_NR_MEMBARRIER = {"x86_64": 324, "aarch64": 283, "riscv64": 283, "ppc64le": 365, "s390x": 356}
MEMBARRIER_CMD_GLOBAL = 1
_FALLBACK_SECONDS = 0.1

_libc = ctypes.CDLL(None)


class GracePeriod:
    """The kernel handles a packet in one RCU read section; a global membarrier outlasts them."""

    def __init__(self) -> None:
        self._is_due = False

    def start(self) -> None:
        self._is_due = True

    def wait(self) -> None:
        if not self._is_due:
            return
        call = _NR_MEMBARRIER.get(platform.machine())
        # Kernels with nohz_full refuse, as may a seccomp filter.
        if call is None or _libc.syscall(call, MEMBARRIER_CMD_GLOBAL, 0, 0) != 0:
            time.sleep(_FALLBACK_SECONDS)
        self._is_due = False
