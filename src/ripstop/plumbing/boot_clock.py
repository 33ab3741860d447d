"""Time since the machine booted, for deadlines: unlike the time of day, nobody can set it.

A *mark* is a reading that can be stored. Any process can use it until the machine reboots.
"""

import functools
import os
import time
from pathlib import Path

from ripstop.plumbing.clock import now_ms

_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def boot_ms() -> int:
    return time.clock_gettime_ns(_CLOCK) // 1_000_000


def mark() -> str:
    return f"{_boot_id()} {boot_ms()}"


def read_mark(text: str) -> int | None:
    """What `boot_ms` was then. None if that was on another machine, or before a reboot."""
    boot, _, reading = text.partition(" ")
    return int(reading) if boot == _boot_id() and reading.isdecimal() else None


def end_of(began: str, duration_ms: int, deadline_ms: int) -> int:
    """When a span ends that began at a mark. If that cannot be read, the deadline since 1970
    counts, but for no longer than the whole span."""
    if (start := read_mark(began)) is not None:
        return start + duration_ms
    return boot_ms() + min(deadline_ms - now_ms(), duration_ms)


@functools.cache
def _boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return os.urandom(16).hex()
