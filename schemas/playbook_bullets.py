"""A playbook's bullets: their words, and the condition and effect that recall carries out."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, StringConstraints, model_validator

from habitus.schemas.envelope import Id, Model, Name

Section = Literal["retrieval_strategies", "context_engineering_rules", "common_mistakes"]
Kind = Literal["boost", "filter", "widen", "period", "expand"]
Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]
Count = Annotated[int, Field(ge=0, le=10**12)]

HEAVIEST = 2.0
TRAITS = ("long", "novel", "question", "opening", "dated", "first_person")
_VALUED = ("speaker", "role", "label", "term", "memory")
TARGETS: dict[Kind, tuple[str, ...]] = {
    "boost": ("named_speaker", "similar", *TRAITS, *_VALUED),
    "filter": _VALUED,
    "widen": ("next", "previous", "reply", "passage", "conversation"),
    "period": ("named", "recent"),
    "expand": ("term",),
}
_COUNTED = {"next": 10, "previous": 10, "recent": 36_500}


class Frozen(Model):
    model_config = ConfigDict(frozen=True)


class Clause(Frozen):
    """Holds if a label of the `context`, a word of the `query`, or the kind of thing that the
    query `names` (a speaker or a date) is one of `values`."""

    subject: Literal["context", "query", "names"]
    key: Name | None = None
    values: Annotated[tuple[Name, ...], Field(min_length=1, max_length=20)]


Condition = Annotated[tuple[Clause, ...], Field(max_length=8)]


class Effect(Frozen):
    """`weight` is added to a memory's score, on a scale where the best match scores 1."""

    kind: Kind
    target: str
    value: Id | None = None
    weight: Annotated[float, Field(ge=-HEAVIEST, le=HEAVIEST)] = 0

    @model_validator(mode="after")
    def _can_be_carried_out(self) -> Self:
        if self.target not in TARGETS[self.kind]:
            raise ValueError(f"the target of {self.kind} is one of {', '.join(TARGETS[self.kind])}")
        value, most = self.value or "", _COUNTED.get(self.target)
        if most and not (value.isascii() and value.isdigit() and 1 <= int(value) <= most):
            raise ValueError(f"{self.target} needs a value from 1 to {most}")
        if not most and bool(value) != (self.target in _VALUED):
            raise ValueError(f"{self.target} takes {'no' if value else 'a'} value")
        if self.target == "label" and "=" not in value:
            raise ValueError("a label is written name=value")
        if self.weight < 0 and self.kind != "boost":
            raise ValueError("only a boost can have a negative weight")
        return self

    def weighing(self, weight: float) -> "Effect":
        return self.model_copy(update={"weight": weight})


class Bullet(Frozen):
    """With no `effect` it is advice for the prompt. With no `when`, code could not read its
    `condition`. The id is empty until the bullet enters a playbook."""

    id: Annotated[str, StringConstraints(max_length=40)] = ""
    section: Section
    words: Words
    correction: Words | None = None
    condition: Words = "always"
    when: Condition | None = ()
    effect: Effect | None = None
    origin: Literal["feedback", "model", "user"] = "feedback"
    helpful: Count = 0
    harmful: Count = 0

    @model_validator(mode="after")
    def _acts_only_on_a_parsed_condition(self) -> Self:
        if self.effect is not None and self.when is None:
            raise ValueError("a bullet with an effect needs a parsed condition")
        return self


class Operation(Frozen):
    op: Literal["ADD", "UPDATE", "REMOVE"]
    bullet: Bullet


class Proposal(Frozen):
    """A bullet that a person or a model suggests. Evolve decides whether it stays."""

    section: Section = "retrieval_strategies"
    text: Words
    correction: Words | None = None
    condition: Words = "always"
    effect: Effect | None = None
