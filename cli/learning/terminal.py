"""The report as plain text."""

import shutil
import sys
import textwrap
from collections.abc import Iterator

from habitus.service.guidance.captions import counted
from habitus.service.importers.learning.report import (
    COVERAGE_METHOD,
    Report,
    Role,
    runs,
    share,
)

_ROLES, _PATTERNS = 10, 5
_GLUE = "\0"


def show(report: Report, everything: bool) -> None:
    width = max(60, min(100, shutil.get_terminal_size((100, 0)).columns))
    text, encoding = "\n".join(_lines(report, everything, width)), sys.stdout.encoding
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def _lines(report: Report, everything: bool, width: int) -> Iterator[str]:
    roles = report.roles()
    read = f"{counted(report.cases, 'case')} and {counted(report.events, 'event')}"
    yield f"Read {read}, {report.skipped:,} skipped."
    yield (
        f"Learned {report.harvested:,} personal {'entry' if report.harvested == 1 else 'entries'} "
        f"and {counted(len(report.promoted), 'promoted pattern')} in {counted(len(roles), 'role')}."
    )
    if not roles:
        yield ""
        yield textwrap.fill(f"No path was shared widely enough. {report.threshold()}", width)
        return
    yield ""
    yield f"Later work that the blueprint already covered: {share(report.coverage.later)}"
    yield f"The same for newcomers to a role:              {share(report.coverage.newcomers)}"
    yield f"The same for all work, from the first day:     {share(report.coverage.overall)}"
    shown = roles if everything else roles[:_ROLES]
    for role in shown:
        yield from _role(role, None if everything else _PATTERNS, width)
    yield ""
    if hidden := len(roles) - len(shown):
        yield f"... and {counted(hidden, 'more role')}, which --all lists.\n"
    yield textwrap.fill(f"{report.threshold()} {COVERAGE_METHOD}", width)


def _role(role: Role, limit: int | None, width: int) -> Iterator[str]:
    later, newcomers = share(role.coverage.later), share(role.coverage.newcomers)
    yield ""
    yield f"{role.id}: later work covered {later}, newcomers {newcomers}"
    yield "  actors  executions  path"
    for pattern in role.patterns[:limit]:
        numbers = f"  {pattern.actors:>6,}  {pattern.executions:>10,}  "
        # Lines break between steps, not inside a name.
        path = f" >{_GLUE}".join(step.replace(" ", _GLUE) for step in runs(pattern.steps))
        yield textwrap.fill(
            path,
            width,
            initial_indent=numbers,
            subsequent_indent=" " * (len(numbers) + 2),
            break_long_words=False,
            break_on_hyphens=False,
        ).replace(_GLUE, " ")
    if hidden := len(role.patterns) - len(role.patterns[:limit]):
        yield f"  ... and {hidden:,} more, which --all lists"
