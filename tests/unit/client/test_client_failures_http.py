"""The errors of the HTTP libraries, each raised by the library itself."""

import http.client
import socket
import ssl
import subprocess
import traceback
import urllib.request
from functools import cache, partial

import aiohttp
import httpx
import httpx2
import pytest
import requests
import urllib3

from tests.support.failing import (
    CUT_CHUNK,
    CUT_SHORT,
    DROP,
    SILENCE,
    described,
    reply,
    serving,
)

UNSENT = {"code": "CONNECTION", "not_started": True}
trusted = cache(ssl.create_default_context)


def with_httpx(url, connect=30, read=30, proxy=None, library=httpx):
    timeout = library.Timeout(30, connect=connect, read=read)
    with library.Client(verify=trusted(), proxy=proxy, trust_env=False) as client:
        client.post(url, content=b"pay", timeout=timeout, follow_redirects=True).raise_for_status()


async def with_async_httpx(url, connect=30, read=30, proxy=None, library=httpx):
    timeout = library.Timeout(30, connect=connect, read=read)
    async with library.AsyncClient(verify=trusted(), proxy=proxy, trust_env=False) as client:
        answer = await client.post(url, content=b"pay", timeout=timeout, follow_redirects=True)
        answer.raise_for_status()


def with_requests(url, connect=30, read=30, proxy=None, retries=0):
    with requests.Session() as session:
        session.trust_env = False
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retries))
        proxies = {"all": proxy} if proxy else None
        answer = session.post(url, data="pay", timeout=(connect, read), proxies=proxies)
        answer.raise_for_status()


def with_urllib3(url, connect=30, read=30, proxy=None):
    with urllib3.ProxyManager(proxy) if proxy else urllib3.PoolManager() as pool:
        retries = urllib3.Retry(connect=0, read=0, other=0, redirect=3)
        timeout = urllib3.Timeout(connect=connect, read=read)
        pool.request("POST", url, body=b"pay", timeout=timeout, retries=retries)


async def with_aiohttp(url, connect=30, read=30, proxy=None, method="POST"):
    limits = aiohttp.ClientTimeout(sock_connect=connect, sock_read=read)
    async with (
        aiohttp.ClientSession(timeout=limits, raise_for_status=True) as session,
        session.request(method, url, data=b"pay", proxy=proxy) as answer,
    ):
        await answer.read()


def with_urllib(url, connect=30, read=30, proxy=None):
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({"http": proxy, "https": proxy} if proxy else {}),
        urllib.request.HTTPSHandler(context=trusted()),
    )
    with opener.open(url, b"pay", min(connect, read)) as answer:
        answer.read()


POSTS = {
    "httpx": with_httpx,
    "httpx-async": with_async_httpx,
    "httpx2": partial(with_httpx, library=httpx2),
    "httpx2-async": partial(with_async_httpx, library=httpx2),
    "requests": with_requests,
    "urllib3": with_urllib3,
    "aiohttp": with_aiohttp,
    "urllib": with_urllib,
}
each_library = pytest.mark.parametrize("post", POSTS.values(), ids=POSTS)
RAISING = {name: post for name, post in POSTS.items() if name != "urllib3"}
each_that_raises_statuses = pytest.mark.parametrize("post", RAISING.values(), ids=RAISING)


@pytest.fixture(scope="module")
def self_signed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=bank -keyout key -out pem"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "pem", folder / "key")
    return context


@each_library
def test_a_refused_connection_sent_nothing(post):
    with serving() as server:
        assert described(post, server.url) == UNSENT


@each_library
def test_a_failed_look_up_sent_nothing(post, monkeypatch):
    def look_up(*arguments, **options):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(aiohttp.connector, "DefaultResolver", aiohttp.ThreadedResolver)
    assert described(post, "http://bank.invalid") == UNSENT


@each_library
def test_a_handshake_that_times_out_sent_nothing(post):
    with serving(SILENCE) as server:
        assert described(post, server.tls_url, connect=0.02) == {
            "code": "TIMEOUT",
            "not_started": True,
        }


@each_library
def test_a_handshake_that_is_dropped_sent_nothing(post):
    with serving(DROP) as server:
        assert described(post, server.tls_url) == UNSENT


@each_library
def test_an_untrusted_certificate_is_permanent(post, self_signed):
    with serving(reply(200), tls=self_signed) as server:
        assert described(post, server.tls_url) == UNSENT | {"permanent": True}
    assert server.requests == 0


@each_library
@pytest.mark.parametrize("url", ["bank://127.0.0.1/pay", "http://"])
def test_an_invalid_url_is_permanent(post, url):
    found = described(post, url)
    assert (found["permanent"], found["not_started"]) == (True, True)


@each_library
def test_a_proxy_that_is_down_or_opens_no_tunnel_sent_nothing(post, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    with serving() as bank, serving(reply(403)) as proxy:
        assert described(post, bank.tls_url, proxy=proxy.url)["not_started"] is True
        assert described(post, bank.url, proxy=proxy.url) == UNSENT


@each_library
def test_a_proxy_that_drops_the_request_may_have_passed_it_on(post, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    with serving() as bank, serving(DROP) as proxy:
        assert described(post, bank.url, proxy=proxy.url) == {"code": "CONNECTION"}
    assert proxy.requests == 1


@each_library
@pytest.mark.parametrize("answer", [DROP, CUT_SHORT, CUT_CHUNK], ids=["none", "short", "chunk"])
def test_a_dropped_connection_proves_nothing(post, answer):
    with serving(answer) as server:
        assert described(post, server.url) == {"code": "CONNECTION"}
    assert server.requests == 1


@each_library
def test_a_late_answer_proves_nothing(post):
    with serving(SILENCE) as server:
        assert described(post, server.url, read=0.02) == {"code": "TIMEOUT"}


@each_library
@pytest.mark.parametrize("status", [302, 303])
def test_a_refusal_after_a_redirect_proves_nothing(post, status):
    with serving(reply(status, location="/receipt")) as server:
        assert described(post, server.url) == {"code": "CONNECTION"}
    assert server.requests == 1


@each_library
def test_a_redirect_to_an_invalid_url_proves_nothing(post):
    with serving(reply(303, location="bank://127.0.0.1/receipt")) as server:
        assert "not_started" not in described(post, server.url)


@each_that_raises_statuses
def test_a_429_turns_a_write_away_unless_it_came_after_a_redirect(post):
    with serving(reply(429, retry_after=2), reply(303, location="/receipt"), reply(429)) as server:
        assert described(post, server.url) == {"code": "429", "retry_after_ms": 2000}
        assert described(post, server.url) == {"code": "429", "not_started": False}


@each_that_raises_statuses
def test_a_status_is_permanent_only_if_the_server_says_so(post):
    with serving(reply(404), reply(409), reply(503, x_should_retry="false")) as server:
        assert [described(post, server.url) for _ in range(3)] == [
            {"code": "404"},
            {"code": "409"},
            {"code": "503", "permanent": True},
        ]


@each_library
def test_a_refusal_at_the_second_bank_proves_nothing_after_a_drop_at_the_first(post):
    async def pay(*urls):
        try:
            if waiting := post(urls[0]):
                await waiting
        except Exception:
            if len(urls) == 1:
                raise
            await pay(*urls[1:])

    with serving(DROP) as one, serving() as other:
        assert described(pay, one.url, other.url) == {"code": "CONNECTION"}


@pytest.mark.parametrize("post", [with_httpx, with_requests, with_urllib3, with_urllib])
def test_two_refusals_sent_nothing(post):
    def pay(url):
        try:
            post(url)
        except Exception:
            post(url)

    with serving() as server:
        assert described(pay, server.url) == UNSENT


@pytest.mark.parametrize("post", [with_httpx, with_requests, with_urllib])
def test_a_drop_that_is_raised_from_an_earlier_refusal_proves_nothing(post):
    def pay(one, other):
        try:
            post(one)
        except Exception as first:
            try:
                post(other)
            except Exception as second:
                raise second from first

    with serving() as one, serving(DROP) as other:
        assert described(pay, one.url, other.url) == {"code": "CONNECTION"}


@pytest.mark.parametrize("post", [with_httpx, with_requests])
@pytest.mark.parametrize(
    "strip",
    [lambda error: error.with_traceback(None), lambda e: traceback.clear_frames(e.__traceback__)],
    ids=["traceback", "frames"],
)
def test_a_stripped_error_may_hide_a_redirect(post, strip):
    def pay(url):
        try:
            post(url)
        except Exception as error:
            strip(error)
            raise error

    with serving(reply(303, location="/receipt")) as server:
        assert described(pay, server.url) == {"code": "CONNECTION"}


def test_a_full_pool_sent_nothing():
    limits = httpx.Limits(max_connections=1)
    with (
        serving(CUT_SHORT) as server,
        httpx.Client(verify=trusted(), limits=limits, trust_env=False) as client,
        client.stream("GET", server.url),
    ):
        found = described(client.post, server.url, timeout=httpx.Timeout(30, pool=0.01))
    assert found == {"code": "TIMEOUT", "not_started": True}


def test_http_client_and_plain_sockets():
    def pay(port):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("POST", "/", b"pay")
        connection.getresponse()

    with serving(DROP) as server, socket.socket() as plain:
        assert described(pay, server.port) == {"code": "CONNECTION"}
        assert described(pay, server.port) == UNSENT
        assert described(plain.connect, ("127.0.0.1", server.port)) == UNSENT


@pytest.mark.parametrize(
    "replies, options, expected",
    [
        ([reply(503)] * 3, {}, {"code": "503", "tries": 3}),
        ([reply(429)] * 3, {"raise_on_status": False}, {"code": "429", "tries": 3}),
        ([reply(503), reply(404)], {}, {"code": "404", "tries": 2}),
        ([DROP], {}, {"code": "CONNECTION", "tries": 3}),
        ([reply(503)], {}, {"code": "CONNECTION", "tries": 3}),
    ],
)
def test_the_retries_of_urllib3_are_counted(replies, options, expected):
    retries = urllib3.Retry(2, status_forcelist=[429, 503], allowed_methods=None, **options)
    with serving(*replies) as server:
        assert described(with_requests, server.url, retries=retries) == expected
    assert server.requests == len(replies)


def test_retries_that_were_used_up_and_not_counted_are_not_repeated():
    def pay():
        reason = urllib3.exceptions.ResponseError("too many 429 error responses")
        raise requests.exceptions.RetryError(urllib3.exceptions.MaxRetryError(None, "/", reason))

    assert described(pay) == {"code": "429", "not_started": False, "permanent": True}


def test_aiohttp_sends_a_dropped_put_again_by_itself():
    with serving(DROP) as server:
        assert described(with_aiohttp, server.url, method="PUT") == {
            "code": "CONNECTION",
            "tries": 2,
        }
        assert described(with_aiohttp, server.url, method="PUT") == UNSENT


def test_an_adapter_that_calls_a_drop_a_failed_connect_is_not_believed():
    async def pay(url):
        try:
            await with_aiohttp(url)
        except aiohttp.ClientConnectionError as error:
            raise httpx.ConnectError("") from error

    with serving(DROP) as server:
        assert described(pay, server.url) == {"code": "CONNECTION"}
        assert described(pay, server.url) == UNSENT


QUOTA = reply(429, {"error": {"type": "insufficient_quota", "message": "No credit is left."}})


@pytest.mark.parametrize("post", [with_httpx, with_async_httpx, with_requests])
def test_a_spent_quota_is_found_in_a_body_that_was_read(post):
    with serving(QUOTA, reply(429, b"\xff{"), reply(429, {"error": "busy"})) as server:
        assert described(post, server.url) == {"code": "429", "permanent": True}
        assert [described(post, server.url) for _ in range(2)] == [{"code": "429"}] * 2


def test_a_body_that_was_not_read_is_left_for_the_program():
    with serving(QUOTA, QUOTA) as server, requests.Session() as session:
        with httpx.stream("POST", server.url, verify=trusted(), trust_env=False) as answer:
            assert described(answer.raise_for_status) == {"code": "429"}
            assert b"No credit" in b"".join(answer.iter_raw())
        session.trust_env = False
        with session.post(server.url, stream=True) as answer:
            assert described(answer.raise_for_status) == {"code": "429"}
            assert b"No credit" in answer.raw.read()
