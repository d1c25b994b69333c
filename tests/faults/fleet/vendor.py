"""A vendor's HTTP server that can be down, and has a rate limit that it tells nobody of."""

import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_CALL_SECONDS = 0.1  # also of one that is refused, so that calls which overlap are seen to


class Vendor(ThreadingHTTPServer):
    """`most_at_once` counts calls from their arrival until just before their answer."""

    request_queue_size = 1024

    def __init__(self, per_second):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.is_down = f"http://127.0.0.1:{self.server_port}", False
        self.statuses, self.served = Counter(), Counter()  # the second by path
        self.at_once = self.most_at_once = 0
        self._per_second, self._tokens, self._filled_at = per_second, 0.0, 0.0
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def answer(self, path):
        with self._lock:
            self.at_once += 1
            self.most_at_once = max(self.most_at_once, self.at_once)
            status = 503 if self.is_down else 200 if self._take_token() else 429
        time.sleep(_CALL_SECONDS)
        with self._lock:
            self.at_once -= 1
            self.statuses[status] += 1
            self.served.update([path] if status == 200 else [])
        return status

    def _take_token(self):
        now = time.monotonic()
        gained = (now - self._filled_at) * self._per_second
        self._tokens, self._filled_at = min(self._tokens + gained, self._per_second), now
        has_one = self._tokens >= 1
        self._tokens -= has_one
        return has_one


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(self.server.answer(self.path))
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass
