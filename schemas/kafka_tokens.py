"""Tokens for SASL OAUTHBEARER: from a token endpoint, a file or a function. None is ever shown."""

import asyncio
import base64
import codecs
import inspect
import math
import pkgutil
import re
import ssl
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote_plus

import httpx
import orjson
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from habitus.schemas.errors import HabitusError, Misconfigured, Unavailable
from habitus.schemas.settings import Settings

_PREFIX = "HABITUS_KAFKA_SASL_OAUTHBEARER_"
_SOURCES = ("TOKEN_ENDPOINT_URL", "TOKEN_FILE", "TOKEN_PROVIDER")
_SECONDS = 5
_REST_SECONDS = 1  # between two requests for a token; clients reconnect many times a second
_RENEW_AFTER = 0.7  # of its life
_TOKEN = re.compile(r"[A-Za-z0-9._~+/-]+=*")
_EXTENSION = re.compile(r"(?!auth=)[A-Za-z]+=[ -~]+")
_TRY_AGAIN = (408, 429)
# Of RFC 6749. All else that an endpoint says may repeat what it was sent.
_OAUTH_ERROR = re.compile(
    "invalid_(request|client|grant|scope)|unauthorized_client|unsupported_grant_type|access_denied"
)


class _Token(NamedTuple):
    value: str
    seconds: float | None  # that it has left, if its source says


class NoToken(KafkaConnectionError):  # type: ignore[misc]
    """aiokafka takes it for a connection that failed, and tries again."""

    def __init__(self, fault: HabitusError) -> None:
        super().__init__(str(fault))
        self.fault = fault


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """One for all of a process's clients, on whichever threads. A token is renewed in the
    background before it ends, so a short outage of its source goes unnoticed."""

    def __init__(self, setting: str, fetch: Callable[[], _Token], extensions: str) -> None:
        self.setting, self._fetch, self._lock = setting, fetch, threading.Lock()
        pairs = (pair.strip().partition("=") for pair in extensions.split(",") if pair.strip())
        self._extensions = {name: value for name, _, value in pairs}
        if not all(_EXTENSION.fullmatch("=".join(pair)) for pair in self._extensions.items()):
            raise Misconfigured(f"{_PREFIX}EXTENSIONS: is name=value, with commas between")
        self._latest: str | HabitusError = ""
        self._renew_at = self._ends_at = self._asked_at = -math.inf

    def extensions(self) -> dict[str, str]:
        return self._extensions

    async def token(self) -> str:
        if (now := time.time()) >= self._ends_at:
            await asyncio.to_thread(self._renew)
        elif now >= self._renew_at and not self._lock.locked():
            threading.Thread(target=self._renew, daemon=True).start()
        if isinstance(latest := self._latest, HabitusError):
            raise NoToken(latest)
        return latest

    def forget(self) -> None:
        """The broker has refused it."""
        self._renew_at = self._ends_at = -math.inf

    def _renew(self) -> None:
        with self._lock:
            began = time.time()
            if began < self._renew_at or time.monotonic() < self._asked_at + _REST_SECONDS:
                return
            try:
                value, seconds = self._fetch()
                if not _TOKEN.fullmatch(value):
                    raise Misconfigured(f"{self.setting}: what it gives is not a bearer token")
            except HabitusError as fault:
                if time.time() >= self._ends_at:
                    self._latest = fault
            else:
                seconds = _seconds_left(value) if seconds is None else seconds
                self._latest, self._renew_at = value, began + seconds * _RENEW_AFTER
                self._ends_at = began + seconds - min(seconds / 10, _SECONDS)
            self._asked_at = time.monotonic()


_shared: dict[tuple[Any, ...], Tokens] = {}


def tokens_for(settings: Settings) -> Tokens:
    """Raises `Misconfigured`."""
    key = tuple(value for name, value in settings if name.startswith("kafka_sasl_oauthbearer"))
    if key not in _shared:
        extensions = settings.kafka_sasl_oauthbearer_extensions
        _shared.setdefault(key, Tokens(*_source(settings), extensions))
    return _shared[key]


def _source(settings: Settings) -> tuple[str, Callable[[], _Token]]:
    given = {
        _PREFIX + name: value
        for name in _SOURCES
        if (value := getattr(settings, f"kafka_sasl_oauthbearer_{name.lower()}")) is not None
    }
    if len(given) != 1:
        raise Misconfigured(f"{_PREFIX}{', _'.join(_SOURCES)}: OAUTHBEARER needs one of these")
    ((setting, value),) = given.items()
    if setting.endswith("FILE"):
        return setting, partial(_from_file, setting, value)
    if setting.endswith("PROVIDER"):
        return setting, partial(_from_function, setting, _imported(setting, value))
    return setting, _Endpoint(setting, value, settings).ask


def _seconds_left(token: str) -> float:
    """By the claim `exp`. A token that is no JWT is asked for anew each time."""
    with suppress(ValueError, LookupError, TypeError):
        claims = orjson.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return max(0, float(claims["exp"]) - time.time())
    return 0


def _from_file(setting: str, path: Path) -> _Token:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise Misconfigured(f"{setting}: {error.strerror}") from None
    encoding = "utf-16" if raw.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig"
    return _Token(raw.decode(encoding, "replace").strip(), 0)  # whoever writes it renews it


def _imported(setting: str, name: str) -> Callable[[], Any]:
    try:
        found: Callable[[], Any] = pkgutil.resolve_name(name)
    except Exception as error:
        missing = f" ({error.name})" if isinstance(error, ImportError | AttributeError) else ""
        raise Misconfigured(
            f"{setting}: cannot import it: {type(error).__name__}{missing}"
        ) from None
    if not callable(found):
        raise Misconfigured(f"{setting}: is not a function")
    return found


def _from_function(setting: str, function: Callable[[], Any]) -> _Token:
    async def awaited(result: Awaitable[Any]) -> Any:
        return await result

    try:
        if inspect.isawaitable(result := function()):
            result = asyncio.run(awaited(result))
    except Exception as error:  # its message may hold a secret
        raise Unavailable(f"{setting}: it raised {type(error).__name__}") from None
    match result:
        case str():
            return _Token(result, None)
        case [str(token), int(end) | float(end)]:  # epoch milliseconds, or seconds
            return _Token(token, max(0, (end / 1000 if end > 1e11 else end) - time.time()))
    raise Misconfigured(f"{setting}: must return a token, or a token and the time when it ends")


class _Endpoint:
    """The client credentials grant of RFC 6749."""

    def __init__(self, setting: str, url: str, settings: Settings) -> None:
        name = settings.kafka_sasl_oauthbearer_client_id
        secret = settings.kafka_sasl_oauthbearer_client_secret
        if name is None or secret is None:
            raise Misconfigured(f"{_PREFIX}CLIENT_{'SECRET' if name else 'ID'}: {setting} needs it")
        self._setting, self._url = setting, url
        self._cafile = settings.kafka_sasl_oauthbearer_cafile
        # The RFC encodes both. Kafka's own clients do not, and some endpoints do not decode them.
        login = name, secret.get_secret_value()
        self._logins = dict.fromkeys([(quote_plus(login[0]), quote_plus(login[1])), login])
        scope = settings.kafka_sasl_oauthbearer_scope
        self._form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})

    def ask(self) -> _Token:
        response, answer = self._post(), dict[str, Any]()
        with suppress(ValueError, TypeError):
            answer = dict(orjson.loads(response.content))
        status, error = response.status_code, _OAUTH_ERROR.fullmatch(str(answer.get("error")))
        said = f"{status} {error[0]}" if error else str(status)
        if status >= 500 or status in _TRY_AGAIN:
            raise Unavailable(f"{self._setting}: it answers {said}")
        if status in (400, 401, 403):
            names = "SCOPE" if "scope" in said else f"CLIENT_ID, {_PREFIX}CLIENT_SECRET"
            raise Misconfigured(f"{_PREFIX}{names}: the token endpoint answers {said}")
        if status != 200 or not isinstance(token := answer.get("access_token"), str):
            raise Misconfigured(f"{self._setting}: it answers {said}, with no access_token")
        seconds = str(answer.get("expires_in"))
        return _Token(token, float(seconds) if re.fullmatch(r"\d{1,9}(\.\d+)?", seconds) else None)

    def _post(self) -> httpx.Response:
        try:
            trust = ssl.create_default_context(cafile=self._cafile)
        except OSError:
            raise Misconfigured(f"{_PREFIX}CAFILE: is no readable PEM certificate") from None
        try:
            with httpx.Client(verify=trust, timeout=_SECONDS) as client:
                for login in self._logins:
                    response = client.post(self._url, data=self._form, auth=login)
                    if response.status_code not in (400, 401):
                        break
        except httpx.InvalidURL:
            raise Misconfigured(f"{self._setting}: is not a URL") from None
        except httpx.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise Misconfigured(f"{_PREFIX}CAFILE: cannot trust the token endpoint") from None
            raise Unavailable(f"{self._setting}: no answer ({type(error).__name__})") from None
        return response
