"""The thresholds of recall and playbooks."""

from typing import Annotated

from pydantic import BaseModel, Field, PositiveInt


class PlaybookPolicy(BaseModel):
    playbook_tokens: Annotated[int, Field(ge=50, le=20_000)] = 1000
    playbook_versions_kept: PositiveInt = 100
    evolve_rest_hours: Annotated[float, Field(ge=0, le=100_000)] = 20
    compress_passage_characters: Annotated[int, Field(ge=0, le=100_000)] = 400
    recall_log_days: Annotated[float, Field(gt=0, le=100_000)] = 90
    recall_log_size: Annotated[int, Field(ge=10, le=50_000)] = 5000
    conversation_pause_minutes: Annotated[float, Field(gt=0, le=100_000)] = 30
