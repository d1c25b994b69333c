"""Telling whether a process that was started earlier, by somebody else, still runs."""

import sys
from pathlib import Path

import psutil


def birth(pid: int) -> str | None:
    """What tells this process from any other with its pid. None if it has ended."""
    try:
        process = psutil.Process(pid)
        # Where nothing reaps orphans, a dead process stays a zombie for good. Its files and
        # ports are free only when its last thread has gone.
        if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1:
            return None
        return _linux_birth(pid) if sys.platform == "linux" else repr(process.create_time())
    except (psutil.Error, FileNotFoundError, ProcessLookupError):
        return None


def _linux_birth(pid: int) -> str:
    # psutil's create_time moves when the wall clock is set; ticks since boot do not.
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return f"{boot}/{int(after_name[19])}"
