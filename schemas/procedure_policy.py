"""The thresholds of procedures."""

from typing import Annotated

from pydantic import BaseModel, Field, PositiveInt

_Days = Annotated[float, Field(gt=0, le=100_000)]
_Share = Annotated[float, Field(ge=0, le=1)]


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
