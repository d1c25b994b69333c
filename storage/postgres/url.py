"""HABITUS_POSTGRES_URL, with libpq's parameters. asyncpg would send those that it does not know to
the server as settings, which is right only for what libpq does not know either."""

import os
import socket
import ssl
from contextvars import ContextVar
from dataclasses import dataclass
from urllib.parse import quote, unquote_plus, urlsplit

from habitus.schemas.errors import HabitusError

# Whether a standby is taken where the URL leads to no primary. A worker or a server would go on
# answering from it, so this is for commands that end.
STANDBY_WILL_DO = ContextVar("standby_will_do", default=False)
_CONNECT_SECONDS = 10
_FILES = ("sslrootcert", "sslcert", "sslkey", "sslcrl")
_FOR_A_STANDBY = ("standby", "prefer-standby", "read-only")
_TARGETS = ("any", "primary", "read-write", *_FOR_A_STANDBY)
# By parameter: the socket's option, and our default. A system may lack the option.
_TCP = {
    "keepalives_idle": ("TCP_KEEPIDLE", 10),
    "keepalives_interval": ("TCP_KEEPINTVL", 3),
    "keepalives_count": ("TCP_KEEPCNT", 3),
    "tcp_user_timeout": ("TCP_USER_TIMEOUT", 0),
}
# What asyncpg cannot do, with the values that do not ask for it.
_UNSUPPORTED = {
    "channel_binding": ("prefer", "disable"),
    "gssencmode": ("prefer", "disable"),
    "gssdelegation": ("0",),
    "sslcompression": ("0", "1"),  # no Postgres since 14 compresses
    "sslsni": ("1",),
    "sslcertmode": ("allow",),
    "requiressl": ("0",),
    "load_balance_hosts": ("disable", "random"),  # there is one primary
    "replication": ("0", "false", "off", "no"),
    "min_protocol_version": ("3.0",),
    "max_protocol_version": ("3.0", "3.2", "latest"),
    **dict.fromkeys(("hostaddr", "require_auth", "requirepeer", "sslcrldir", "sslkeylogfile"), ()),
    **dict.fromkeys(("oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope"), ()),
    **dict.fromkeys(("scram_client_key", "scram_server_key"), ()),
}
_INSTEAD = {
    "channel_binding": "; sslmode=verify-full also proves who the server is",
    "requiressl": "; sslmode=require does the same",
}


@dataclass(frozen=True, slots=True, repr=False)
class Url:
    hosts: list[str]  # a URL for asyncpg for each
    connect_seconds: float | None
    socket_options: list[tuple[int, int, int]]
    application_name: str | None
    pooled: bool  # whether it says so
    standby_too: bool


def parse_url(text: str) -> Url:
    try:
        parts = urlsplit(text)
    except ValueError:  # its text may quote the password
        raise _refusal("is not a URL: percent-encode the password's signs") from None
    pairs = [pair.partition("=") for pair in parts.query.split("&") if pair]
    given = {unquote_plus(name): unquote_plus(value) for name, _, value in pairs if value}
    if bare := [name for name, sign, _ in pairs if not sign]:
        raise _refusal(f"its parameter number {pairs.index((bare[0], '', '')) + 1} has no `=`")
    _drop_unsupported(given)
    _settle_tls(given)
    target = _choice(given, "target_session_attrs", _TARGETS) or os.getenv("PGTARGETSESSIONATTRS")
    seconds = _number(given, "connect_timeout", _CONNECT_SECONDS)
    options = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, min(_number(given, "keepalives", 1), 1))]
    for name, (option, default) in _TCP.items():
        if (value := _number(given, name, default)) and hasattr(socket, option):
            options.append((socket.IPPROTO_TCP, getattr(socket, option), value))
    application = given.pop("application_name", given.pop("fallback_application_name", None))
    pooled = _choice(given, "pgbouncer", ("true", "false", "1", "0")) in ("true", "1")
    if given.get("client_encoding") == "auto":
        del given["client_encoding"]
    standby_too = target in _FOR_A_STANDBY
    if target == "read-write" or standby_too:
        given["target_session_attrs"] = str(target)
    login, at, hosts = parts.netloc.rpartition("@")
    # Only asyncpg, which tries them in turn, can prefer one kind of server to another.
    places = [(hosts, given)] if standby_too else _places(hosts, given)
    login = login.replace("@", "%40") + at
    urls = [f"{parts.scheme}://{login}{host}{parts.path}?{_query(own)}" for host, own in places]
    return Url(urls, seconds or None, options, application, pooled, standby_too)


def _places(hosts: str, given: dict[str, str]) -> list[tuple[str, dict[str, str]]]:
    """The hosts stand before the path, or else in the parameters `host` and `port`."""
    if hosts or "host" not in given:
        for host in hosts.split(","):
            _check_port(host.rpartition("]")[2].partition(":")[2])
        return [(host, given) for host in hosts.split(",")]
    names, ports = given["host"].split(","), given.get("port", "").split(",")
    if len(ports) not in (1, len(names)):
        raise _refusal(f"has {len(names)} hosts and {len(ports)} ports")
    return [
        ("", given | {"host": name, "port": _check_port(port)})
        for name, port in zip(names, ports * len(names), strict=False)
    ]


def _check_port(port: str) -> str:
    if port and not (port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 2**16):
        raise _refusal("has a port that is none: percent-encode the password's signs")
    return port


def _drop_unsupported(given: dict[str, str]) -> None:
    for name, harmless in _UNSUPPORTED.items():
        if name in given and given.pop(name) not in harmless:
            unless = f" other than {' or '.join(harmless)}" if harmless else ""
            raise _refusal(f"{name}{unless} is not supported: leave it out{_INSTEAD.get(name, '')}")


def _settle_tls(given: dict[str, str]) -> None:
    if _choice(given, "ssl", ("true",)):
        given.setdefault("sslmode", "require")
    if given.get("sslrootcert") == "system":
        if given.setdefault("sslmode", "verify-full") != "verify-full":
            raise _refusal("sslrootcert=system needs sslmode=verify-full")
        if (bundle := ssl.get_default_verify_paths().cafile) is None:
            raise _refusal("sslrootcert=system finds no authorities here: name their file")
        given["sslrootcert"] = bundle


def missing_file(text: str) -> HabitusError | None:
    """OpenSSL does not say which file it could not read."""
    for pair in urlsplit(text).query.split("&"):
        name, _, path = map(unquote_plus, pair.partition("="))
        if name in _FILES and path not in ("", "system") and not os.access(path, os.R_OK):
            return _refusal(f"{name}: {path} cannot be read")
    return None


def _number(given: dict[str, str], name: str, default: int) -> int:
    try:
        return max(int(given.pop(name, default)), 0)
    except ValueError:
        raise _refusal(f"{name} must be a whole number") from None


def _choice(given: dict[str, str], name: str, values: tuple[str, ...]) -> str | None:
    if (value := given.pop(name, None)) not in (None, *values):
        raise _refusal(f"{name} must be one of: {', '.join(values)}")
    return value


def _query(parameters: dict[str, str]) -> str:
    return "&".join(f"{quote(name)}={quote(value)}" for name, value in parameters.items() if value)


def _refusal(reason: str) -> HabitusError:
    return HabitusError(f"HABITUS_POSTGRES_URL: {reason}")
