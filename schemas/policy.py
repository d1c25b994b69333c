"""The thresholds that the core decides by. Each is also a `HABITUS_` setting."""

from typing import Annotated

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, SecretStr

from habitus.schemas.envelope import Lower
from habitus.schemas.steps import StepEffect

_Days = Annotated[float, Field(gt=0, le=100_000)]
_Share = Annotated[float, Field(ge=0, le=1)]
Span = Annotated[float, Field(gt=0, le=100_000)]
Share = Annotated[float, Field(ge=0, le=1)]


class PlaybookPolicy(BaseModel):
    playbook_tokens: Annotated[int, Field(ge=50, le=20_000)] = 1000
    playbook_versions_kept: PositiveInt = 100
    evolve_rest_hours: Annotated[float, Field(ge=0, le=100_000)] = 20
    compress_passage_characters: Annotated[int, Field(ge=0, le=100_000)] = 400
    recall_log_days: Annotated[float, Field(gt=0, le=100_000)] = 90
    recall_log_size: Annotated[int, Field(ge=10, le=50_000)] = 5000
    conversation_pause_minutes: Annotated[float, Field(gt=0, le=100_000)] = 30


class ProcedurePolicy(BaseModel):
    max_procedures_per_user: PositiveInt = 1000
    max_procedure_depth: Annotated[int, Field(ge=1, le=50)] = 8
    max_loop_items: PositiveInt = 1000
    max_run_steps: PositiveInt = 10_000
    max_run_bytes: PositiveInt = 1024 * 1024
    run_expiry_days: _Days = 7

    discovery_window: PositiveInt = 512
    discovery_min_support: PositiveInt = 3
    discovery_min_share: _Share = 0.1

    advice_min_runs: PositiveInt = 10
    advice_improve_below: _Share = 0.7
    advice_feature_from: _Share = 0.9
    advice_idle_days: _Days = 30


class Policy(ProcedurePolicy, PlaybookPolicy):
    max_event_bytes: Annotated[int, Field(ge=1, le=4 * 1024 * 1024)] = 1024 * 1024
    max_event_depth: Annotated[int, Field(ge=4, le=200)] = 64
    max_rules_per_user: PositiveInt = 10_000

    uow_silence_days: Span = 30
    uow_retention_days: Span = 90
    question_days: Span = 7
    once_answer_days: Span = 365
    approval_record_days: Span = 365

    unknown_effect: Annotated[StepEffect, Lower] = "idempotent"
    retry_learn_failures: PositiveInt = 3
    retry_learn_hours: Span = 24
    retry_relearn_hours: Span = 24
    auto_disable_settled: PositiveInt = 10
    auto_disable_score: Share = 0.3

    insight_cache_runs: PositiveInt = 10
    insight_cache_tokens: PositiveInt = 1000
    insight_cache_repeats: PositiveInt = 3
    insight_retry_recoveries: PositiveInt = 3
    insight_approvals: PositiveInt = 60

    promotion_actors: PositiveInt = 5
    promotion_executions: PositiveInt = 100
    promotion_min_actors: PositiveInt = 2
    promotion_needs_approval: bool = False
    toxic_failures_survived: NonNegativeInt = 0
    purge_days: Span = 30
    decay_days: Span = 90
    archive_days: Span = 365
    max_scratch_bytes: PositiveInt = 64 * 1024
    checkout_limit: PositiveInt = 50
    guidance_window: Annotated[int, Field(ge=16, le=50_000)] = 5000

    trace_settle_seconds: Span = 30
    trace_late_hours: Span = 1

    page_size: PositiveInt = 500
    hash_key: SecretStr = SecretStr("")
