"""A TCP relay before a shared service, so that one process can lose it while others keep it."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Relay:
    def __init__(self, url):
        parts = urlsplit(url)
        self._target, self._open, self._sockets = (parts.hostname, parts.port), True, []
        self._silent = set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        login, at, _ = parts.netloc.rpartition("@")
        own = f"{login}{at}127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = parts._replace(netloc=own).geturl()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *error):
        self._sockets.append(self._listener)
        self.cut()

    def cut(self):
        self._open = False
        while self._sockets:
            _close(self._sockets.pop())

    def silence(self):
        """The open connections stay open, and carry nothing more. New ones work."""
        self._silent.update(self._sockets)

    def mend(self):
        self._open = True

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if not (far := self._connect()):
                    _close(near)
                    continue
                self._sockets += [near, far]
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _connect(self):
        with suppress(OSError):
            return socket.create_connection(self._target) if self._open else None

    def _copy(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if sink not in self._silent:
                    sink.sendall(data)
        if sink not in self._silent:
            _close(sink)


def _close(one):
    with suppress(OSError):
        one.shutdown(socket.SHUT_RDWR)
    one.close()
