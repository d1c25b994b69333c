"""Whether this process is a forked child."""

import os
from pathlib import Path

_IMPORTED_IN = os.getpid()
_FORKED_WITHOUT_EXEC = 0x40  # among a Linux process's flags


def is_forked() -> bool:
    """A job queue's worker may import the job, and so this module, only in its child."""
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    except (OSError, ValueError, IndexError):
        flags = 0
    return bool(flags & _FORKED_WITHOUT_EXEC) or os.getpid() != _IMPORTED_IN
