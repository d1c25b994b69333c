"""What guidance tells a run."""

from dataclasses import dataclass, field

from habitus.client.attributes import Attributes as Attributes
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Unavailable
from habitus.schemas.outputs import Condition, MemoryView, NextStep
from habitus.service import unseen


@dataclass(frozen=True)
class Guidance:
    """False if it has nothing to say. `answered` tells that from an outage."""

    next: list[NextStep] = field(default_factory=list)  # likeliest first
    guidance: list[Condition] = field(default_factory=list)  # most telling first
    answered: bool = False

    @classmethod
    def of(cls, answer: Json, uow_id: str) -> "Guidance":
        view = MemoryView.model_validate(answer)
        if view.uow_id != str(uow_id):
            raise Unavailable("the answer is another run's")
        return cls(view.next, view.guidance, answered=True)

    def __bool__(self) -> bool:
        return bool(self.next or self.guidance)

    def __str__(self) -> str:
        lines = [
            f"Next: {one.step} ({one.probability:.0%}). {one.support:,} of {one.among:,} similar "
            f"runs went that way, and {one.success_rate:.0%} of those completed."
            for one in self.next
        ]
        lines += [condition.text for condition in self.guidance]
        nothing = "No guidance yet." if self.answered else "No guidance: habitus gave no answer."
        return "\n".join(map(as_one_line, lines)) or nothing


def as_one_line(text: str) -> str:
    """Other users' text, with whatever is not seen spelled out."""
    return unseen.spelled_out(text.replace("\n", unseen.bracketed("\n", 1)))
