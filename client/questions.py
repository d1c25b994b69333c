"""Questions that are put to a person in the user's own program, and their answers."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from habitus.schemas.plain import Json

Kind = Literal["empty_data", "approval"]
CHOICES: dict[Kind, tuple[str, ...]] = {
    "empty_data": ("continue", "stop", "skip", "once"),
    "approval": ("approve", "reject"),
}


@dataclass(frozen=True)
class Answer:
    """`when` is the data pattern under which an approval is remembered."""

    choice: str
    remember: bool | None = None
    when: Json | None = None

    def __post_init__(self) -> None:
        if self.choice == "approve" and self.remember and self.when is None:
            raise ValueError("when: an approval is remembered only under a condition")

    def as_event(self, request_id: str) -> Json:
        """It names nobody, so it is the answer of the run's own user."""
        given = {"choice": self.choice, "remember": self.remember, "when": self.when}
        return {"type": "decision-made", "request_id": request_id, **given}


@dataclass(frozen=True)
class Question:
    request_id: str
    kind: Kind
    step_name: str
    field: str | None
    data: Any  # the step's input or output

    @property
    def choices(self) -> tuple[str, ...]:
        return CHOICES[self.kind]

    @property
    def title(self) -> str:
        if self.kind == "approval":
            return f"Approve {self.step_name}?"
        return f"{self.step_name} has no {self.field}. What should happen?"

    def accept(self, given: object) -> Answer:
        """Raises `ValueError` for anything but one of its choices: `True` approves nothing."""
        answer = Answer(given.strip().lower()) if isinstance(given, str) else given
        if not isinstance(answer, Answer) or answer.choice not in self.choices:
            raise ValueError(
                f"choice: this question takes {', '.join(self.choices)}, not {given!r}"
            )
        return answer


Reply = Answer | str | None  # None leaves the question to habitus's own inbox
Ask = Callable[[Question], Reply | Awaitable[Reply]]
