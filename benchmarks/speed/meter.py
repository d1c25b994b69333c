"""CPU time and memory of processes on this machine."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil


def server_at(address: str, program: str) -> psutil.Process | None:
    """None if the server is elsewhere, or behind a container's proxy."""
    url = urlsplit(address if "//" in address else f"//{address.partition(',')[0]}")
    if url.hostname in ("127.0.0.1", "localhost", "::1"):
        with suppress(psutil.Error):
            for found in psutil.net_connections("tcp"):
                if found.status == psutil.CONN_LISTEN and found.laddr.port == url.port:
                    process = psutil.Process(found.pid) if found.pid else None
                    return process if process and process.name().startswith(program) else None
    return None


def cpu_seconds(process: psutil.Process) -> float:
    """With that of its children, living or ended."""
    total = 0.0
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(member.cpu_times()[:4])
    return total


def peak_megabytes(process: psutil.Process) -> float:
    """The highest resident size since it started. Where only Linux knows that, today's."""
    with suppress(FileNotFoundError):
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return process.memory_info().rss / 1e6
