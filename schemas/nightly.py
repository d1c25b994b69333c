"""Requests and replies of recall and of the nightly jobs."""

import re
from datetime import date
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from habitus.schemas.envelope import Label, Model, Name
from habitus.schemas.nightly_settings import Zone
from habitus.schemas.recall import Highlight, Query


def _day(value: object) -> date:
    if isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", value, re.ASCII):
        value = date.fromisoformat(value)
    if not isinstance(value, date) or not 2 < value.year < 9000:
        raise ValueError("not a date written YYYY-MM-DD, in the years 3 to 8999")
    return value


Day = Annotated[date, BeforeValidator(_day)]


class RecallRequest(Model):
    user_id: Name
    query: Query
    k: Annotated[int, Field(ge=1, le=1000)] = 10
    context: dict[str, Label] | None = None


class Recalled(Model):
    id: str
    text: str
    score: float
    sources: list[str] | None = Field(default=None, description="Of a compressed memory.")


class RecallReply(Model):
    recall_id: str
    memories: list[Recalled]
    bullets: list[str]
    playbook_version: int
    advice: list[str] | None = Field(default=None, description="For the prompt, if there is any.")


class DigestRequest(Model):
    date: Day | None = Field(default=None, description="By default, today.")
    timezone: Zone = "UTC"


class DigestReply(Model):
    userId: str
    date: str
    highlights: list[Highlight]


class CompressRequest(Model):
    # A misspelt `dryRun` must not be taken for a real run.
    model_config = ConfigDict(extra="forbid")

    olderThanDays: Annotated[float, Field(ge=0, le=100_000, strict=True)] | None = None
    dryRun: bool = False


class CompressReply(Model):
    status: Literal["completed"] = "completed"
    jobId: str
    compressedCount: int
    retainedCount: int


class DateRange(Model):
    """Days in UTC, both ends included."""

    start: Day | None = None
    end: Day | None = None

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.start and self.end and self.start > self.end:
            raise ValueError("start is after end")
        return self


class EvolveRequest(Model):
    dateRange: DateRange | None = None
    force: bool = False


class Operations(Model):
    added: int = 0
    updated: int = 0
    removed: int = 0


class EvolveReply(Model):
    status: Literal["completed", "skipped", "failed"]
    playbookId: str
    operations: Operations
    newVersion: int
    reason: str | None = Field(default=None, description="Why it failed.")
