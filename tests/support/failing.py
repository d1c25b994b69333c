"""A loopback server that fails as it is told to, and what the client makes of the error."""

import asyncio
import json
import socket
import threading
from contextlib import contextmanager, suppress
from http.client import parse_headers

import pytest

from habitus.client.failures import describe_failure

DROP = b""
SILENCE = None
CUT_SHORT = b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nhalf"
CUT_CHUNK = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n10\r\nhalf"


def reply(status, body=b"", **headers):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"connection": "close", "content_length": len(content), **headers}
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} Status\r\n{lines}\r\n".encode() + content


class Server:
    """Gives one reply to each connection, and refuses those that come after the last reply."""

    def __init__(self, replies, tls):
        self.requests, self._tls, self._over = 0, tls, threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.tls_url = f"https://127.0.0.1:{self.port}"
        # A socket that is bound and does not listen keeps the port from any other program.
        self._holder = socket.socket()
        for each in (self._listener, self._holder):
            each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._holder.bind(("127.0.0.1", self.port))
        if not replies:
            self._listener.close()
        self._thread = threading.Thread(target=self._serve, args=[list(replies)])
        self._thread.start()

    def close(self):
        self._over.set()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()
        self._holder.close()

    def _serve(self, replies):
        with suppress(OSError):
            while replies:
                connection, _ = self._listener.accept()
                if len(replies) == 1:
                    self._listener.close()
                with connection:
                    self._answer(connection, replies.pop(0))

    def _answer(self, connection, answer):
        if self._tls:
            connection = self._tls.wrap_socket(connection, server_side=True)
        with connection, connection.makefile("rb") as stream:
            if stream.peek(1)[:1].isalpha():  # or else it opens a TLS handshake
                method = stream.readline().split()[0]
                stream.read(int(parse_headers(stream).get("content-length", 0)))
                self.requests += method != b"CONNECT"
            if answer is SILENCE:
                self._over.wait()
            else:
                connection.sendall(answer)


@contextmanager
def serving(*replies, tls=None):
    server = Server(replies, tls)
    try:
        yield server
    finally:
        server.close()


def described(call, *arguments, code=None, is_write=True, **options):
    """What the client says of the error that `call` raises, but for its message."""
    try:
        if asyncio.iscoroutine(result := call(*arguments, **options)):
            asyncio.run(result)
    except Exception as error:
        found = describe_failure(error, code, is_write=is_write)
        found.pop("message", None)
        return found
    pytest.fail("nothing was raised")
