"""Postgres's URL as hosts hand it out. tests/production connects with such URLs."""

import socket
import ssl
from types import SimpleNamespace

import pytest

from habitus.schemas.errors import HabitusError
from habitus.storage.postgres.url import parse_url

PLAIN = "postgresql://me:secret@db/habitus"


def test_libpqs_own_parameters_are_not_sent_to_the_server_and_the_others_are():
    url = parse_url(
        f"{PLAIN}?connect_timeout=3&keepalives=0&keepalives_idle=30&channel_binding=prefer&"
        "gssencmode=disable&pgbouncer=true&application_name=a+b&target_session_attrs=any&"
        "sslmode=require&options=-c%20search_path%3Dx&work_mem=1MB&"
    )
    assert url.hosts == [f"{PLAIN}?sslmode=require&options=-c%20search_path%3Dx&work_mem=1MB"]
    assert (url.connect_seconds, url.pooled, url.application_name) == (3, True, "a b")
    assert (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 0) in url.socket_options
    assert (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30) in url.socket_options
    assert parse_url(f"{PLAIN}?connect_timeout=0").connect_seconds is None


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("postgres://me@a:1,[::1]:2/x", ["postgres://me@a:1/x?", "postgres://me@[::1]:2/x?"]),
        ("postgres://me@[::1],[::2]/x", ["postgres://me@[::1]/x?", "postgres://me@[::2]/x?"]),
        ("postgres:///x?host=a,b&port=1", [f"postgres:///x?host={h}&port=1" for h in "ab"]),
        ("postgres:///x?host=/run/postgresql", ["postgres:///x?host=/run/postgresql"]),
        ("postgres://me@site:p@db/x", ["postgres://me%40site:p@db/x?"]),
        ("postgres://db/x?ssl=true", ["postgres://db/x?sslmode=require"]),
    ],
)
def test_each_host_gets_a_url_of_its_own(text, hosts):
    assert parse_url(text).hosts == hosts


def test_the_systems_authorities_stand_for_a_file_and_the_name_is_checked(monkeypatch):
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: SimpleNamespace(cafile="/ca"))
    assert parse_url(f"{PLAIN}?sslrootcert=system").hosts == [
        f"{PLAIN}?sslrootcert=/ca&sslmode=verify-full"
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{PLAIN}?channel_binding=require", "channel_binding other than prefer or disable"),
        (f"{PLAIN}?hostaddr=127.0.0.1", "hostaddr is not supported"),
        (f"{PLAIN}?connect_timeout=ten", "connect_timeout must be a whole number"),
        (f"{PLAIN}?target_session_attrs=main", "target_session_attrs must be one of"),
        (f"{PLAIN}?sslrootcert=system&sslmode=require", "needs sslmode=verify-full"),
        (f"{PLAIN}?a=b&secret", "parameter number 2 has no `=`"),
        ("postgres:///x?host=a,b,c&port=1,2", "3 hosts and 2 ports"),
        ("postgres://me:secret/more@db/x", "percent-encode"),
        ("postgres://me:[secret@db/x", "percent-encode"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name_without_the_password(text, cause):
    with pytest.raises(HabitusError, match=f"^HABITUS_POSTGRES_URL: .*{cause}") as refusal:
        parse_url(text)
    assert "secret" not in str(refusal.value)
