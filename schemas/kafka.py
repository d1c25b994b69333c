"""How the settings become the options of an aiokafka client."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from habitus.schemas.errors import Misconfigured
from habitus.schemas.settings import Settings


def connection_options(settings: Settings) -> dict[str, Any]:
    protocol = settings.kafka_security_protocol
    options: dict[str, Any] = {
        "bootstrap_servers": [server.strip() for server in settings.address("kafka").split(",")],
        "client_id": "habitus",
        "security_protocol": protocol,
    }
    if protocol.endswith("SSL"):
        options["ssl_context"] = _tls(settings)
    if protocol.startswith("SASL"):
        username, password = settings.kafka_sasl_username, settings.kafka_sasl_password
        if username is None or password is None:
            missing = "PASSWORD" if username else "USERNAME"
            raise Misconfigured(f"HABITUS_KAFKA_SASL_{missing}: {protocol} needs it")
        options["sasl_mechanism"] = settings.kafka_sasl_mechanism
        options["sasl_plain_username"] = username
        options["sasl_plain_password"] = password.get_secret_value()
    return options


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
