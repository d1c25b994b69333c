"""Settings of the schedule and of the optional models."""

from datetime import UTC, datetime
from typing import Annotated
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, AliasChoices, Field, PositiveFloat, SecretStr

from habitus.schemas.settings import FromEnvironment

JOBS = ("digest", "evolve", "compress")


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("not an IANA time zone, such as Europe/Berlin") from None
    return name


def _cron(expression: str) -> str:
    try:
        next(CronSim(expression, datetime(2000, 1, 1, tzinfo=UTC)))
    except (CronSimError, StopIteration) as error:
        raise ValueError(f"not a cron expression: {error or 'it never fires'}") from None
    return expression


def _jobs(names: str) -> str:
    if not {name.strip() for name in names.split(",")} <= set(JOBS):
        raise ValueError(f"a list of {', '.join(JOBS)}, with commas between")
    return names


Zone = Annotated[str, Field(max_length=100), AfterValidator(_zone)]


def _either(name: str) -> AliasChoices:
    return AliasChoices(name, f"HABITUS_{name}")


class NightlySettings(FromEnvironment):
    nightly_enabled: bool = Field(default=True, validation_alias=_either("NIGHTLY_ENABLED"))
    nightly_schedule_cron: Annotated[str, AfterValidator(_cron)] = Field(
        default="0 2 * * *", validation_alias=_either("NIGHTLY_SCHEDULE_CRON")
    )
    nightly_timezone: Zone = Field(default="UTC", validation_alias=_either("NIGHTLY_TIMEZONE"))
    nightly_jobs: Annotated[str, AfterValidator(_jobs)] = ",".join(JOBS)
    nightly_poll_seconds: PositiveFloat = 5
    compress_after_days: Annotated[float, Field(ge=0, le=100_000)] = 30

    embedding_model: str | None = None
    recall_cache_memories: Annotated[int, Field(ge=1)] = 200_000

    openai_api_key: SecretStr | None = Field(default=None, validation_alias="OPENAI_API_KEY")
    openai_base_url: Annotated[str, Field(pattern=r"^https?://")] | None = Field(
        default=None, validation_alias="OPENAI_BASE_URL"
    )
    llm_model: str = "gpt-4o-mini"
    llm_timeout_seconds: Annotated[float, Field(gt=0, le=600)] = 60
    llm_retries: Annotated[int, Field(ge=0, le=10)] = 3
