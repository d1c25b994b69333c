"""The thresholds of recall and playbooks."""

from pydantic import BaseModel


class PlaybookPolicy(BaseModel):
    pass
