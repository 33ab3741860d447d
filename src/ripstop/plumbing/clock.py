"""The time of day, in the unit of our messages and Hadoop's."""

import time


def now_ms() -> int:
    return time.time_ns() // 1_000_000
