"""The settings that a client takes as arguments."""

import os
from typing import Literal, TypedDict


class Options(TypedDict, total=False):
    database: str | os.PathLike[str]
    api_url: str
    api_key: str
    tenant: str
    send: Literal["all", "needed"]
    local_decisions: bool
    without_rules: Literal["run", "hold"]
    deadline_seconds: float
    breaker_failures: int
    breaker_seconds: float
    buffer_events: int
    buffer_bytes: int
    patience_seconds: float | None
    longest_retry_seconds: float
