"""The Python client. The engine adapters and the subscriber are modules to import by name."""

from typing import TYPE_CHECKING

from habitus.client.client import Habitus, load_runtime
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

if not TYPE_CHECKING:  # or a misspelt name would pass

    def __getattr__(name):
        """Those that need pydantic are loaded when they are first named."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return load_runtime().exports[name]

    def __dir__():
        return sorted({*globals(), *__all__})
