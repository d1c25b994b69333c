"""The Python client. The engine adapters and the subscriber are modules to import by name."""

from importlib import import_module
from typing import TYPE_CHECKING

from habitus.client.client import Habitus
from habitus.client.errors import Halted, Rejected, SkipRemaining, Stopped, Unanswered
from habitus.client.nesting import approved_by
from habitus.client.questions import Answer, Question
from habitus.client.runs import Run
from habitus.client.steps import Scope, Step

if TYPE_CHECKING:
    from habitus.client.guidance import Guidance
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
# These need pydantic, so each is imported when it is first named.
_LAZY = {
    "Condition": "habitus.schemas.outputs",
    "Guidance": "habitus.client.guidance",
    "NextStep": "habitus.schemas.outputs",
    "RuleCommand": "habitus.schemas.outputs",
    "Settings": "habitus.schemas.settings",
}

if not TYPE_CHECKING:  # or a misspelt name would pass

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(_LAZY[name]), name))

    def __dir__():
        return sorted({*globals(), *_LAZY})
