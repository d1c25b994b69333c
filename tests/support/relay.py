"""A TCP relay before a shared service, so that one process can lose it while others keep it."""

from urllib.parse import urlsplit

from habitus.local.ports import LOOPBACK
from tests.support.wire import Wire


class Relay(Wire):
    def __init__(self, url):
        parts = urlsplit(url)
        super().__init__(parts.port, parts.hostname)
        self._service = parts.port
        login, at, _ = parts.netloc.rpartition("@")
        self.url = parts._replace(netloc=f"{login}{at}{LOOPBACK}:{self.port}").geturl()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def cut(self):
        """New connections too, until `mend`."""
        self.target = None
        super().cut()

    def mend(self):
        self.target = self._service
