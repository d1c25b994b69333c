"""Choosing ports. A port is probed by binding it: whoever holds it is never contacted."""

import socket
import threading

LOOPBACK = "127.0.0.1"


class Ports:
    """Hands out each port once, since a server binds its port some time after it is chosen."""

    def __init__(self) -> None:
        self._given: set[int] = set()
        self._lock = threading.Lock()

    def choose(self, *preferred: int | None) -> int:
        """The first free port of those preferred, or else any free port."""
        with self._lock:
            wanted = [port for port in preferred if port]
            while True:
                candidate = wanted.pop(0) if wanted else _bind(0)
                if candidate not in self._given and is_free(candidate):
                    self._given.add(candidate)
                    return candidate


def is_free(port: int) -> bool:
    try:
        _bind(port)
    except OSError:
        return False
    return True


def _bind(port: int) -> int:
    with socket.socket() as probe:
        # As the servers do, or connections that a dead server left would make its port look busy.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((LOOPBACK, port))
        return int(probe.getsockname()[1])
