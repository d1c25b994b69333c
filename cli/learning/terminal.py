"""The report as plain text."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator
from functools import partial

from habitus.cli import guidance_text
from habitus.cli.memory_text import printable, table
from habitus.cli.rules.text import as_yaml
from habitus.service.guidance import summary
from habitus.service.guidance.captions import counted
from habitus.service.importers.learning.report import (
    COVERAGE_METHOD,
    NO_ACTORS,
    Report,
    Role,
    runs,
    share,
)
from habitus.service.importers.sparing.spared import Spared

_ROLES, _PATTERNS, _GROUPS, _ROWS, _SAVINGS = 10, 5, 8, 12, 5
_GLUE = "\0"


def show(report: Report, everything: bool) -> None:
    width = max(60, min(100, shutil.get_terminal_size((100, 0)).columns))
    text, encoding = "\n".join(_lines(report, everything, width)), sys.stdout.encoding
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def _lines(report: Report, everything: bool, width: int) -> Iterator[str]:
    roles = report.roles()
    read = f"{counted(report.cases, 'case')} and {counted(report.events, 'event')}"
    yield f"Read {read}, {report.skipped:,} skipped."
    yield from map(printable, _guidance(report, everything, width))
    yield from map(printable, _spared(report.spared, everything, width))
    yield ""
    if report.is_anonymous:
        yield textwrap.fill(NO_ACTORS, width)
        return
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


def _wrapped(width: int, texts: Iterable[str], first: str = "") -> Iterator[str]:
    for text in texts:
        yield from textwrap.wrap(
            text, width, initial_indent=first, subsequent_indent="  ", break_on_hyphens=False
        )


def _spared(spared: Spared, everything: bool, width: int) -> Iterator[str]:
    for section in spared.sections():
        yield ""
        yield from _wrapped(width, section.sentences())
        if not (savings := section.estimate.savings):
            continue
        shown = savings if everything else savings[:_SAVINGS]
        yield ""
        yield from table([name.upper() for name in section.header()], section.rows()[: len(shown)])
        if hidden := len(savings) - len(shown):
            yield f"... and {hidden:,} more, which --all lists"
        if rules := [saving.rule for saving in (shown if everything else shown[:1]) if saving.rule]:
            yield ""
            more = not everything and savings[1:]
            yield "For `habitus rules import`" + ("; --all has the others:" if more else ":")
            yield from (f"  {line}" for line in as_yaml(rules).splitlines())
    if assumptions := spared.assumptions():
        yield ""
        yield "These estimates assume:"
        yield from _wrapped(width, assumptions, "- ")


def _guidance(report: Report, everything: bool, width: int) -> Iterator[str]:
    found, wrapped = report.guidance, partial(_wrapped, width)
    yield ""
    yield from wrapped(guidance_text.figures(found.process_map, found.accuracy))
    yield ""
    groups = summary.grouped(found.conditions)
    for group in groups if everything else groups[:_GROUPS]:
        texts = [one["text"] for one in group] if everything else guidance_text.sentences(group)
        yield from wrapped(texts, "- ")
    if not groups:
        yield from wrapped([found.why_no_conditions()])
    elif not everything and (groups[_GROUPS:] or any(summary.folded(one)[1] for one in groups)):
        yield f"--all lists all {len(found.conditions):,} conditions."
    yield ""
    yield from wrapped(found.notes(report.is_anonymous))
    if found.process_map.steps:
        yield from guidance_text.tables(found.process_map, None if everything else _ROWS)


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
