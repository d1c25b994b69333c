"""The thresholds of procedures."""

from pydantic import BaseModel


class ProcedurePolicy(BaseModel):
    pass
