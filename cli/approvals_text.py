"""Approvals as lines for a terminal."""

from collections.abc import Iterable

import orjson

from habitus.cli.memory_text import show
from habitus.schemas.envelope import Json
from habitus.schemas.times import DAY, HOUR, SECOND, parse_time
from habitus.service.rules import now


def show_with_details(lines: list[str], further: Iterable[list[str]]) -> None:
    show(lines[:1])
    for line, more in zip(lines[1:], further, strict=True):
        show([line, *(f"    {detail}" for detail in more)])


def details(question: Json) -> list[str]:
    """Of an approval that says more than its row. A value is not cut: it is what is approved."""
    if not (question.get("rule_id") or question.get("rule") or question.get("shown")):
        return []
    left = _time_left(parse_time(question["closes_at"]) - now())
    lines = [f"{name} = {orjson.dumps(v).decode()}" for name, v in question["shown"].items()]
    lines.append(
        f"Needs {question['quorum']} of {', '.join(question['approvers']) or 'none'}; {left}."
    )
    return lines + [describe_answer(answer) for answer in question["answers"]]


def _time_left(span: int) -> str:
    for name, unit in (("d", DAY), ("h", HOUR), ("min", 60 * SECOND)):
        if span >= 2 * unit:
            return f"{round(span / unit)} {name} left"
    return f"{span // SECOND} s left" if span > 0 else "its time is up"


def describe_answer(answer: Json) -> str:
    comment = f' "{answer["comment"]}"' if answer["comment"] else ""
    return f"{answer['decided_by'] or '(erased)'}: {answer['choice']}{comment}"
