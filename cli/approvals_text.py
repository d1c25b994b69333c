"""Approvals as lines for a terminal."""

from collections.abc import Iterable, Iterator

import orjson

from habitus.cli.memory_text import printable, show
from habitus.memory.rules.approvals import wording
from habitus.schemas.envelope import Json
from habitus.schemas.times import DAY, HOUR, SECOND, parse_time
from habitus.service.rules import now


def show_with_details(lines: list[str], further: Iterable[list[str]]) -> None:
    show(lines[:1])
    for line, more in zip(lines[1:], further, strict=True):
        show([line, *(f"    {detail}" for detail in more)])


def exact(text: object) -> str:
    """A name or a value, in which every character that is not seen is marked."""
    return printable(str(text), prose=False)


def details(question: Json) -> list[str]:
    """Of an approval that says more than its row. A value is not cut: it is what is approved."""
    if not (question.get("rule") or question.get("fields")):
        return []
    lines, shown = [], question["shown"]
    if question["rule"]:
        why = wording.undecided(question)
        lines.append(f"Guard: {describe_guard(question['rule'])}{f'; {why}' if why else ''}.")
    if warning := wording.may_have_run(question):
        lines.append(f"! {warning}")
    for name in question["fields"]:
        value = f"= {orjson.dumps(shown[name]).decode()}" if name in shown else "is absent"
        lines.append(f"{name} {value}")
    left = _time_left(parse_time(question["closes_at"]) - now())
    lines.append(f"Needs {describe_quorum(question)}; {left}.")
    return [*map(exact, lines), *describe_answers(question)]


def describe_guard(cited: Json) -> str:
    version = f"{cited['id']} v{cited['version']}"
    return f"{cited['name']} ({version})" if cited["name"] else version


def describe_quorum(approval: Json) -> str:
    return f"{approval['quorum']} of {', '.join(approval['approvers']) or 'none'}"


def _time_left(span: int) -> str:
    for name, unit in (("d", DAY), ("h", HOUR), ("min", 60 * SECOND)):
        if span >= 2 * unit:
            return f"{round(span / unit)} {name} left"
    return f"{span // SECOND} s left" if span > 0 else "its time is up"


def describe_answers(approval: Json) -> Iterator[str]:
    for answer in approval["answers"]:
        words = [f"{exact(answer['decided_by'] or '(erased)')}: {answer['choice']}"]
        if answer["relayed_by"]:
            words.append(f"(relayed by an {answer['relayed_by']})")
        if approval["outcome"] == "open" and not answer["decided_by"]:
            words.append("(no longer counts)")
        if answer["comment"]:
            words.append(f'"{answer["comment"]}"')
        yield " ".join(words)
