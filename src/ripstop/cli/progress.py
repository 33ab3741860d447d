"""One line on a terminal's standard error that says what a long command is doing."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ripstop.plumbing.text import printable

QUIET_SECONDS = 0.5
_TICK_SECONDS = 0.1
_FRAMES = "|/-\\"
_ERASE = "\r\x1b[K"


@contextmanager
def progress(doing: str) -> Iterator[None]:
    """Shown only if the block is slow, and erased at its end. The block must print nothing."""
    if not _can_draw():
        yield
        return
    started, ticks = time.monotonic(), 0

    def draw(*_: object) -> None:
        nonlocal ticks
        with suppress(OSError):
            if os.tcgetpgrp(2) == os.getpgrp():
                line = (
                    f"{_FRAMES[ticks % 4]} {printable(doing)} ({time.monotonic() - started:.0f} s)"
                )
                width = os.get_terminal_size(2).columns or 80
                os.write(2, (_ERASE + line[: width - 1]).encode())
                ticks += 1

    # A timer and not a thread, because the lab forks inside the block.
    before = signal.signal(signal.SIGALRM, draw)
    signal.setitimer(signal.ITIMER_REAL, QUIET_SECONDS, _TICK_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
        if ticks:
            with suppress(OSError):
                os.write(2, _ERASE.encode())


def _can_draw() -> bool:
    return (
        hasattr(signal, "setitimer")
        and sys.stderr.isatty()
        and os.environ.get("TERM") != "dumb"
        and threading.current_thread() is threading.main_thread()
        and not any(signal.getitimer(signal.ITIMER_REAL))
    )
