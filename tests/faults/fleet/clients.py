"""Programs that use the Python client as it comes, each with a user and a thread of its own."""

import random
import threading
from urllib.request import ProxyHandler, build_opener

from habitus.client import Habitus

_CONNECTING_AT_ONCE = 10


class Clients:
    """Each makes one run after another, of one call. A run is `lost` if its step raises."""

    def __init__(self, count, api_url, vendor_url, runs_a_second):
        self.begun, self.done, self.lost = [], [], []
        self._api_url, self._vendor_url, self._pause = api_url, vendor_url, count / runs_a_second
        self._opener, self._ending = build_opener(ProxyHandler({})), threading.Event()
        self._connected, self._beginning = threading.Semaphore(0), threading.Event()
        self._threads = [
            threading.Thread(target=self._work, args=[f"user{number}"], daemon=True)
            for number in range(count)
        ]

    def start(self):
        """All connect first: a client that has never reached habitus knows of no rule."""
        for first in range(0, len(self._threads), _CONNECTING_AT_ONCE):
            for thread in (some := self._threads[first : first + _CONNECTING_AT_ONCE]):
                thread.start()
            for _ in some:
                self._connected.acquire()
        self._beginning.set()

    def begin_no_more(self):
        self._ending.set()

    def have_ended(self):
        return not any(thread.is_alive() for thread in self._threads)

    def _work(self, user_id):
        dice = random.Random(user_id)
        with Habitus(user_id, api_url=self._api_url) as habitus:
            fetch = habitus.step("vendor", "fetch", effect="read")(self._fetch)
            try:
                habitus.step("own", "set_up")(lambda: None)()
            finally:
                self._connected.release()
            self._beginning.wait()
            self._ending.wait(dice.uniform(0, self._pause))
            while not self._ending.is_set():
                self.begun.append(path := f"/{user_id}/{dice.getrandbits(64)}")
                try:
                    with habitus.run():
                        fetch(path)
                except Exception as error:
                    self.lost.append(f"{path}: {error!r}")
                else:
                    self.done.append(path)
                self._ending.wait(dice.uniform(0, 2 * self._pause))

    def _fetch(self, path):
        self._opener.open(self._vendor_url + path, timeout=60).close()
