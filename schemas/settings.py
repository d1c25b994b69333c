"""Settings: `HABITUS_` environment variables, then the addresses that `habitus up` recorded."""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    AliasChoices,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from habitus.schemas.errors import HabitusError
from habitus.schemas.policy import Policy

ADDRESS_FILE = "addresses.json"
_REDIS_URL = r"^(rediss?|unix)://|^rediss?\+sentinel://"
_MIB = 1024 * 1024
Service = Literal["kafka", "postgres_url", "redis_url", "api_url"]
_SERVICES: tuple[Service, ...] = ("kafka", "postgres_url", "redis_url", "api_url")


def _default_home() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "habitus"


def ports_in(text: str) -> range:
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def _checked_ports(text: str) -> str:
    ports = ports_in(text) if re.fullmatch(r"[0-9]{1,5}(-[0-9]{1,5})?", text) else range(0)
    if not (ports and ports[0] >= 1 and ports[-1] <= 65535):
        raise ValueError("is a port, or a range of them such as 4110-4119")
    return text


class FromEnvironment(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="HABITUS_", env_ignore_empty=True, populate_by_name=True
    )


class Settings(FromEnvironment, Policy):
    home: Path = Field(default_factory=_default_home)
    database: Path | None = None  # an SQLite file, in the place of all the services
    kafka: str | None = None
    postgres_url: Annotated[str, Field(pattern=r"^postgres(ql)?://")] | None = None
    redis_url: Annotated[str, Field(pattern=_REDIS_URL)] | None = None
    api_url: Annotated[str, Field(pattern=r"^https?://")] | None = None

    topic_prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,100}$")] = "habitus."
    partitions: Annotated[int, Field(ge=1, le=1024)] = 4
    replication_factor: PositiveInt | None = None
    retention_days: Annotated[float, Field(gt=0, le=100_000)] = 7
    max_record_bytes: Annotated[int, Field(ge=_MIB, le=16 * _MIB)] = 16 * _MIB

    kafka_security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    kafka_sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = (
        "PLAIN"
    )
    kafka_sasl_username: str | None = None
    kafka_sasl_password: SecretStr | None = None
    kafka_sasl_oauthbearer_token_endpoint_url: (
        Annotated[str, Field(pattern=r"^https?://")] | None
    ) = None
    kafka_sasl_oauthbearer_client_id: str | None = None
    kafka_sasl_oauthbearer_client_secret: SecretStr | None = None
    kafka_sasl_oauthbearer_scope: str | None = None
    kafka_sasl_oauthbearer_cafile: Path | None = None
    kafka_sasl_oauthbearer_token_file: Path | None = None
    kafka_sasl_oauthbearer_token_provider: str | None = None
    kafka_sasl_oauthbearer_extensions: str = ""
    kafka_ssl_cafile: Path | None = None
    kafka_ssl_certfile: Path | None = None
    kafka_ssl_keyfile: Path | None = None
    kafka_ssl_key_password: SecretStr | None = None

    worker_id: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")] | None = None
    session_seconds: Annotated[float, Field(ge=6, le=30)] = 8
    batch_records: PositiveInt = 600
    cache_rows: PositiveInt = 100_000
    skip_lost_records: bool = False
    clock_enabled: bool = True
    tick_seconds: PositiveFloat = 30
    worker_host: str = "127.0.0.1"
    worker_port: Annotated[str, AfterValidator(_checked_ports)] | None = None
    stall_seconds: Annotated[float, Field(ge=1)] = 15
    stuck_seconds: Annotated[float, Field(ge=10)] = 300

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65535)] = Field(
        default=4104, validation_alias=AliasChoices("HABITUS_PORT", "PORT")
    )
    allow_open_bind: bool = False
    allowed_hosts: str = ""
    wait_seconds: PositiveFloat = 30
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @model_validator(mode="after")
    def _events_fit_in_records(self) -> Self:
        if self.max_event_bytes > (half := self.max_record_bytes // 2):
            raise ValueError(
                f"HABITUS_MAX_EVENT_BYTES: may be at most {half}, half of HABITUS_MAX_RECORD_BYTES"
            )
        return self

    @property
    def cut_bytes(self) -> int:
        """Where an event is cut to fit in a record. What is left is still seen to be too large."""
        return max(self.max_record_bytes // 2, self.max_event_bytes + 1)

    def address(self, service: Service) -> str:
        """Where a service is. There is no default: habitus never guesses at a port."""
        found: str | None = getattr(self, service)
        if found is None:
            raise HabitusError(
                f"no stack is running: run `habitus up`, or set HABITUS_{service.upper()}"
            )
        return found


S = TypeVar("S", bound=BaseSettings)


def from_environment(kind: type[S], **given: Any) -> S:
    """Read and check one group of settings. The error names the variable, never its value."""
    try:
        return kind(**given)
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0]) if fault["loc"] else ""
        variable = name if name.isupper() else f"HABITUS_{name.upper()}"
        message = fault["msg"].removeprefix("Value error, ")
        raise HabitusError(f"{variable}: {message}" if name else message) from None


def load_settings() -> Settings:
    """The environment's settings. The local stack is used only if no service is named there."""
    settings = from_environment(Settings)
    settings.home = settings.home.expanduser().absolute()
    if settings.database or any(getattr(settings, service) for service in _SERVICES):
        return settings
    path = settings.home / ADDRESS_FILE
    try:
        recorded = json.loads(path.read_text())
    except (FileNotFoundError, NotADirectoryError):
        return settings
    except (OSError, ValueError) as error:
        raise HabitusError(f"cannot read {path}: {error}") from None
    shared = (set(recorded) & {*_SERVICES, "topic_prefix"}) - settings.model_fields_set
    return settings.model_copy(update={name: recorded[name] for name in shared})
