"""The client's settings: arguments, then `HABITUS_` variables, then defaults."""

import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AnyHttpUrl,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
)

from habitus.client.options import Options as Options
from habitus.schemas.envelope import Tenant
from habitus.schemas.errors import HabitusError, Unavailable, describe
from habitus.schemas.settings import ADDRESS_FILE, FromEnvironment, Settings

_FILE_DEADLINE_SECONDS = 10  # a file that is slow is busy, not away: a broken one fails at once


class ClientSettings(FromEnvironment):
    """Apart from the server's, because a variable such as PORT means something else here."""

    home: Path = Field(default_factory=lambda: Settings.model_construct().home)
    database: Path | None = None
    api_url: AnyHttpUrl | None = None
    api_key: SecretStr | None = None
    tenant: Tenant | None = None
    send: Literal["all", "needed"] = "all"
    local_decisions: bool = True
    without_rules: Literal["run", "hold"] = "run"
    deadline_seconds: PositiveFloat = 2
    breaker_failures: PositiveInt = 3
    breaker_seconds: NonNegativeFloat = 10
    buffer_events: PositiveInt = 10_000
    buffer_bytes: Annotated[int, Field(ge=1024)] = 32 * 1024 * 1024
    patience_seconds: PositiveFloat | None = None
    longest_retry_seconds: NonNegativeFloat = 300

    def find_api(self) -> str:
        """Looked up for each request, as the local stack may come up later or on another port."""
        if self.api_url is not None:
            return str(self.api_url).rstrip("/")
        try:
            return str(json.loads((self.home.expanduser() / ADDRESS_FILE).read_text())["api_url"])
        except (OSError, ValueError, KeyError):
            raise Unavailable(
                "no stack is running: run `habitus up`, or set HABITUS_API_URL"
            ) from None


def read_settings(options: Options) -> ClientSettings:
    """An argument that says where habitus is overrules both variables that do."""
    database, api_url = options.get("database"), options.get("api_url")
    if database is not None and api_url is not None:
        raise HabitusError("database: give a file or an api_url, not both")
    if database is not None and str(database) in ("", ":memory:"):
        raise HabitusError("database: name a file; habitus.testing.LocalHabitus stores nothing")
    try:
        settings = ClientSettings(**options)
    except ValidationError as error:
        raise HabitusError(describe(error)) from None
    if api_url is not None:
        settings.database = None
    elif settings.database is not None:  # the program may change its folder
        settings.database = settings.database.expanduser().absolute()
        if "deadline_seconds" not in settings.model_fields_set:
            settings.deadline_seconds = _FILE_DEADLINE_SECONDS
    return settings
