"""What a page and a terminal both say of a workflow's conditions and accuracy."""

from collections.abc import Iterable

from habitus.memory.guidance.accuracy import Accuracy
from habitus.schemas.envelope import Json
from habitus.service.guidance.captions import counted

NO_CONDITIONS = (
    "No condition has been found. One is shown once an attribute of the runs, or the number that "
    "an approval is bound by, has told how they went in both the earlier and the later runs."
)


def grouped(conditions: Iterable[Json]) -> list[list[Json]]:
    """Those that share a `when`, in the order of each group's first.

    Failures and rejections are kept apart from mere steps, so that none is folded under one.
    """
    groups: dict[tuple[str, bool], list[Json]] = {}
    for condition in conditions:
        key = repr(condition["when"]), "outcome" in condition["then"]
        groups.setdefault(key, []).append(condition)
    return list(groups.values())


def method(accuracy: Accuracy) -> str:
    if not accuracy.scored:
        return "Nothing was scored: none of the last three tenths of the runs has a second step."
    scored = f"All {accuracy.steps:,} were scored."
    if accuracy.scored < accuracy.steps:
        scored = f"An even sample of {accuracy.scored:,} of the {accuracy.steps:,} was scored."
    return (
        f"Each step but the first of the latest {counted(accuracy.runs, 'run')}, three tenths of "
        f"all, is predicted from the runs before its own. {scored} The baseline names the step "
        "that has most often followed the last one."
    )
