"""The time of day, in the unit of our messages and Hadoop's."""

import time


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def timestamp(time_ms: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time_ms // 1000))
