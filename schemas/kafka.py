"""How the settings become the options of an aiokafka client, and why one could not start."""

import asyncio
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from aiokafka.errors import (
    IllegalSaslStateError,
    KafkaError,
    SaslAuthenticationFailed,
    UnsupportedSaslMechanismError,
)
from aiokafka.protocol.admin import SaslHandShakeRequest

from habitus.schemas.errors import Misconfigured
from habitus.schemas.kafka_sessions import CLIENT_ID, Connection, renew_sessions
from habitus.schemas.kafka_tokens import NoToken, tokens_for
from habitus.schemas.settings import Settings

_SECONDS = 3
_PROTOCOL = "HABITUS_KAFKA_SECURITY_PROTOCOL"
_AWAY = (OSError, KafkaError)  # TimeoutError is an OSError


def connection_options(settings: Settings) -> dict[str, Any]:
    protocol = settings.kafka_security_protocol
    options: dict[str, Any] = {
        "bootstrap_servers": [server.strip() for server in settings.address("kafka").split(",")],
        "client_id": CLIENT_ID,
        "security_protocol": protocol,
    }
    if protocol.endswith("SSL"):
        options["ssl_context"] = _tls(settings)
    if protocol.startswith("SASL"):
        renew_sessions()
        options |= {"sasl_mechanism": settings.kafka_sasl_mechanism, **_credentials(settings)}
    return options


def _credentials(settings: Settings) -> dict[str, Any]:
    if settings.kafka_sasl_mechanism == "OAUTHBEARER":
        return {"sasl_oauth_token_provider": tokens_for(settings)}
    username, password = settings.kafka_sasl_username, settings.kafka_sasl_password
    if username is None or password is None:
        missing, protocol = "PASSWORD" if username else "USERNAME", settings.kafka_security_protocol
        raise Misconfigured(f"HABITUS_KAFKA_SASL_{missing}: {protocol} needs it")
    return {"sasl_plain_username": username, "sasl_plain_password": password.get_secret_value()}


def _tls(settings: Settings) -> ssl.SSLContext:
    """The files are read for each client, so a renewed certificate is met at the next one."""
    with _reading("CAFILE", "holds no PEM certificate"):
        context = ssl.create_default_context(cafile=settings.kafka_ssl_cafile)
    certificate, key = settings.kafka_ssl_certfile, settings.kafka_ssl_keyfile
    if certificate is not None:
        secret = settings.kafka_ssl_key_password
        fault = "not a PEM certificate and its key, or HABITUS_KAFKA_SSL_KEY_PASSWORD is not theirs"
        with _reading("CERTFILE, HABITUS_KAFKA_SSL_KEYFILE", fault):
            # With no password at all, OpenSSL would ask for one at the terminal.
            context.load_cert_chain(certificate, key, secret.get_secret_value() if secret else "")
    elif key is not None:
        raise Misconfigured("HABITUS_KAFKA_SSL_CERTFILE: a key needs its certificate")
    return context


@contextmanager
def _reading(setting: str, if_malformed: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fault = if_malformed if isinstance(error, ssl.SSLError) else error.strerror
        raise Misconfigured(f"HABITUS_KAFKA_SSL_{setting}: {fault}") from None


async def raise_if_misconfigured(owner: Any) -> None:
    """`owner` is a producer, consumer or admin client. Only its bootstrap servers are asked.

    Where the source of its tokens is away, it raises an `Unavailable` that says so.
    """
    client = getattr(owner, "client", None) or owner._client
    if client._sasl_oauth_token_provider is not None:
        try:
            await client._sasl_oauth_token_provider.token()
        except NoToken as error:
            raise type(error.fault)(str(error.fault)) from None
    for fault in await asyncio.gather(*(_fault(client, *host[:2]) for host in client.hosts)):
        if fault:
            raise Misconfigured(fault) from None


async def _fault(client: Any, host: str, port: int) -> str | None:
    broker, protocol = f"Kafka at {host}:{port}", client._security_protocol
    try:
        offered = await _greet(
            host,
            port,
            security_protocol=protocol,
            ssl_context=client._ssl_context,
            sasl_mechanism=client._sasl_mechanism,
            sasl_plain_username=client._sasl_plain_username,
            sasl_plain_password=client._sasl_plain_password,
            sasl_oauth_token_provider=client._sasl_oauth_token_provider,
        )
    except ssl.SSLCertVerificationError as error:
        return f"HABITUS_KAFKA_SSL_CAFILE: cannot trust {broker}: {error.verify_message}"
    except SaslAuthenticationFailed as error:
        if tokens := client._sasl_oauth_token_provider:
            return f"{tokens.setting}: {broker} refuses its token ({error.args[0]})"
        return f"HABITUS_KAFKA_SASL_USERNAME, HABITUS_KAFKA_SASL_PASSWORD: {broker} refuses them"
    except UnsupportedSaslMechanismError:
        return f"HABITUS_KAFKA_SASL_MECHANISM: {broker} does not offer {client._sasl_mechanism}"
    except (ConnectionRefusedError, TimeoutError, NoToken):
        return None
    except _AWAY as error:
        if isinstance(error, IllegalSaslStateError):
            return f"{_PROTOCOL}: is {protocol}, but {broker} takes no SASL"
        if _is_about_our_certificate(error.__cause__ or error):
            return f"HABITUS_KAFKA_SSL_CERTFILE: {broker} wants a certificate that it trusts"
        if await _speaks(host, port, tls=not protocol.endswith("SSL")):
            speaks = "does not speak" if protocol.endswith("SSL") else "speaks"
            return f"{_PROTOCOL}: is {protocol}, but {broker} {speaks} TLS"
        return None
    return f"{_PROTOCOL}: is {protocol}, but {broker} wants SASL" if offered else None


async def _greet(host: str, port: int, **options: Any) -> list[str]:
    """Connects. If that took no SASL, returns the mechanisms that the broker would have wanted."""
    connection = Connection(host, port, client_id=CLIENT_ID, **options)
    try:
        async with asyncio.timeout(_SECONDS):
            await connection.connect()
            if options["security_protocol"].startswith("SASL"):
                return []
            return list((await connection.send(SaslHandShakeRequest("PLAIN"))).enabled_mechanisms)
    finally:
        connection.close()


async def _speaks(host: str, port: int, *, tls: bool) -> bool:
    """Whether the broker answers in this way. It is sent no credentials."""
    with suppress(*_AWAY):
        try:
            context = ssl.create_default_context() if tls else None
            await _greet(
                host, port, security_protocol="SSL" if tls else "PLAINTEXT", ssl_context=context
            )
        except ssl.SSLCertVerificationError:
            return True
        return True
    return False


def _is_about_our_certificate(error: BaseException) -> bool:
    alert = str(error.reason) if isinstance(error, ssl.SSLError) else ""
    return "CERTIFICATE" in alert or alert.endswith("UNKNOWN_CA")
