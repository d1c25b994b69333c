"""Progress, on standard error."""

import sys


def say(message: str) -> None:
    # One write, so that the lines of services starting side by side do not interleave.
    sys.stderr.write(f"{message}\n")
    sys.stderr.flush()
