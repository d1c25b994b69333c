"""The present, for everything but the core, which has only its inputs' times."""

import time


def wall_clock() -> int:
    return time.time_ns() // 1_000_000
