"""Runs a `ripstop` command as on a machine of its own: with its own boot, and a clock to set.

    python clock.py FILE BOOT ARGUMENTS…

The file holds how many seconds the time of day is ahead, and may change at any moment. Only what
Python's `time` module says is changed; TLS goes by the real clock.
"""

import mmap
import sys
import time
from pathlib import Path

from ripstop.cli.main import main
from ripstop.plumbing import boot_clock

if __name__ == "__main__":
    file, boot = sys.argv.pop(1), sys.argv.pop(1)
    with Path(file).open("rb") as opened:
        ahead = memoryview(mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ)).cast("q")
    real_ns = time.time_ns
    time.time_ns = lambda: real_ns() + ahead[0] * 10**9
    time.time = lambda: time.time_ns() / 10**9
    boot_clock._boot_id = lambda: boot
    main()
