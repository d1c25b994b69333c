"""The Python client. The engine adapters and the subscriber are modules to import by name."""

from habitus.client.client import Habitus
from habitus.client.errors import Halted, Rejected, SkipRemaining, Stopped, Unanswered
from habitus.client.guidance import Guidance
from habitus.client.nesting import approved_by
from habitus.client.questions import Answer, Question
from habitus.client.runs import Run
from habitus.client.steps import Scope, Step
from habitus.schemas.outputs import Condition, NextStep, RuleCommand
from habitus.schemas.settings import Settings

__all__ = [
    "Answer",
    "Condition",
    "Guidance",
    "Habitus",
    "Halted",
    "NextStep",
    "Question",
    "Rejected",
    "RuleCommand",
    "Run",
    "Scope",
    "Settings",
    "SkipRemaining",
    "Step",
    "Stopped",
    "Unanswered",
    "approved_by",
]
