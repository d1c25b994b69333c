"""The webhook's settings."""

import base64
from contextlib import suppress
from typing import Annotated, Self

from pydantic import Field, HttpUrl, SecretStr, field_validator, model_validator

from habitus.schemas.settings import FromEnvironment

_SECRET_PREFIX = "whsec_"
_SHORTEST_KEY = 16


class WebhookSettings(FromEnvironment):
    webhook_url: SecretStr | None = None  # it may hold a token
    webhook_secret: SecretStr | None = None
    webhook_timeout_seconds: Annotated[float, Field(gt=0, le=60)] = 10
    webhook_max_backoff_seconds: Annotated[float, Field(gt=0, le=3600)] = 60
    webhook_keep_days: Annotated[float, Field(gt=0, le=3650)] = 30

    @field_validator("webhook_url")
    @classmethod
    def _is_a_web_address(cls, url: SecretStr | None) -> SecretStr | None:
        if url is None:
            return None
        try:
            return SecretStr(str(HttpUrl(url.get_secret_value())))
        except ValueError:
            raise ValueError("not an http or https address") from None

    @model_validator(mode="after")
    def _can_sign(self) -> Self:
        if self.webhook_url is not None and len(self.key) < _SHORTEST_KEY:
            raise ValueError(
                f"HABITUS_WEBHOOK_SECRET: a webhook needs one of {_SHORTEST_KEY} bytes or more, "
                f"as text or as {_SECRET_PREFIX} and base64"
            )
        return self

    @property
    def key(self) -> bytes:
        secret = self.webhook_secret.get_secret_value() if self.webhook_secret else ""
        if not secret.startswith(_SECRET_PREFIX):
            return secret.encode()
        with suppress(ValueError):
            return base64.b64decode(secret.removeprefix(_SECRET_PREFIX), validate=True)
        return b""
