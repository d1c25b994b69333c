"""A TCP address that stays, while what is behind it moves or stops answering."""

import socket
import threading
from contextlib import suppress

from habitus.local.ports import LOOPBACK


class Wire:
    """New connections go to the port `target`, or with None are refused. Open ones stay where they
    are, as after a change in DNS."""

    def __init__(self, target, host=LOOPBACK):
        self._host = host
        self.target, self.deaf, self._links = target, False, set()
        self._listener = socket.create_server((LOOPBACK, 0), backlog=512)
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self):
        """What is open now carries nothing more, not even its end. The kernel still acknowledges
        every byte, as a stuck proxy's does, so TCP's keepalive notices nothing."""
        for link in list(self._links):
            link.silent = True

    def cut(self):
        for link in list(self._links):
            link.close()

    def close(self):
        _close(self._listener)
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if far := self._connect(self.target):
                    _Link(self, near, far)
                else:
                    _close(near)

    def _connect(self, port):
        with suppress(OSError):
            return port and socket.create_connection((self._host, port))


class _Link:
    def __init__(self, wire, *ends):
        self._ends, self._all, self.silent = ends, wire._links, False
        self._all.add(self)
        self.silent |= wire.deaf
        for source, sink in (ends, ends[::-1]):
            threading.Thread(target=self._copy, args=(source, sink), daemon=True).start()

    def close(self):
        self._all.discard(self)
        for end in self._ends:
            _close(end)

    def _copy(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 18):
                if not self.silent:
                    sink.sendall(data)
        if not self.silent:
            self.close()


def _close(one):
    with suppress(OSError):
        one.shutdown(socket.SHUT_RDWR)
    one.close()
