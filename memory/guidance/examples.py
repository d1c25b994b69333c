"""What a workflow keeps of one UOW, and what it is told of one that is under way."""

import re
from collections.abc import Mapping
from typing import Literal

import msgspec

from habitus.memory.kernel.tables import StoredStruct, encode
from habitus.memory.uows import Attributes, PathStep, path_key, paths_of
from habitus.schemas.envelope import Label, label_text
from habitus.schemas.ids import derive
from habitus.schemas.steps import Status

Ending = Literal["ok", "failed", "rejected"]

MOST_STEPS, MOST_ATTRIBUTES, LONGEST_TEXT, MOST_BYTES = 256, 32, 100, 16 * 1024
LARGEST_NUMBER = 1e15
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")  # not "007", which is a code


class Course(StoredStruct, array_like=True):
    """A UOW's steps so far. `approvals` has the answers, by place."""

    steps: list[PathStep]
    approvals: dict[int, str]
    attributes: Attributes

    def ending(self, place: int) -> Ending:
        if self.approvals.get(place) == "reject":
            return "rejected"
        return "failed" if self.steps[place].failed else "ok"

    def facts(self) -> Attributes:
        """Its attributes and, for a field that they lack, the first approval's number."""
        bounds = [step.bound for step in reversed(self.steps) if step.bound]
        return dict(bounds) | self.attributes if bounds else self.attributes

    def path_ids(self) -> dict[tuple[str, str], str]:
        """By role and actor."""
        paths = paths_of(self.steps, self.approvals)
        return {doer: path_id(doer[0], path_key(steps)) for doer, steps in paths.items()}


class Example(StoredStruct, array_like=True):
    id: str
    at: int
    user_id: str
    status: Status
    course: Course


class Heading(StoredStruct, array_like=True):
    """The beginning of an `Example`, which is quicker to decode."""

    id: str
    at: int
    user_id: str


decode_example = msgspec.json.Decoder(Example).decode
decode_heading = msgspec.json.Decoder(Heading).decode


def example_id(user_id: str, uow_id: str, ended_at: int) -> str:
    return derive(user_id, uow_id, str(ended_at))[:16]


def path_id(role_id: str, key: str) -> str:
    return derive(role_id, key)


def packed(example: Example) -> msgspec.Raw:
    """One that is too large loses attributes until they take half, and then its later steps."""
    course = example.course
    while len(body := encode(example)) > MOST_BYTES and (course.steps or course.attributes):
        if len(encode(course.attributes)) > MOST_BYTES / 2 or not course.steps:
            course.attributes = dict(list(course.attributes.items())[:-1])
            continue
        course.steps = course.steps[: len(course.steps) * 3 // 4]
        course.approvals = {p: a for p, a in course.approvals.items() if p < len(course.steps)}
    return msgspec.Raw(body)


def usable(attributes: Mapping[str, Label] | None) -> Attributes:
    """Numbers, truth values and short texts. As for any label, 7, 7.0 and "7" are the same."""
    kept: Attributes = {}
    for field, value in sorted(attributes.items()) if attributes else ():
        if value is not None and len(field) <= LONGEST_TEXT >= len(text := label_text(value)):
            kept[field] = _typed(value, text)
            if len(kept) == MOST_ATTRIBUTES:
                break
    return kept


def _typed(value: Label, text: str) -> bool | float | str:
    if text in ("true", "false"):
        return text == "true"
    is_number = not isinstance(value, str) or _NUMBER.fullmatch(text)
    return float(text) if is_number and abs(float(text)) < LARGEST_NUMBER else text
