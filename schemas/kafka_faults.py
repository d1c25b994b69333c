"""Why a Kafka client could not start. aiokafka gives one error for a broker that is away and
for one that will never let it in, so the steps of connecting are tried again one by one."""

import asyncio
import ssl
from contextlib import suppress
from typing import Any

from aiokafka.conn import AIOKafkaConnection
from aiokafka.errors import (
    IllegalSaslStateError,
    KafkaError,
    SaslAuthenticationFailed,
    UnsupportedSaslMechanismError,
)
from aiokafka.protocol.admin import SaslHandShakeRequest

from habitus.schemas.errors import Misconfigured

_SECONDS = 3
_PROTOCOL = "HABITUS_KAFKA_SECURITY_PROTOCOL"
_AWAY = (OSError, KafkaError)  # TimeoutError is an OSError


async def raise_if_misconfigured(owner: Any) -> None:
    """`owner` is a producer, consumer or admin client. Only its bootstrap servers are asked."""
    client = getattr(owner, "client", None) or owner._client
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
        )
    except ssl.SSLCertVerificationError as error:
        return f"HABITUS_KAFKA_SSL_CAFILE: cannot trust {broker}: {error.verify_message}"
    except SaslAuthenticationFailed:
        return f"HABITUS_KAFKA_SASL_USERNAME, HABITUS_KAFKA_SASL_PASSWORD: {broker} refuses them"
    except UnsupportedSaslMechanismError:
        return f"HABITUS_KAFKA_SASL_MECHANISM: {broker} does not offer {client._sasl_mechanism}"
    except (ConnectionRefusedError, TimeoutError):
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
    connection = AIOKafkaConnection(host, port, client_id="habitus", **options)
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
