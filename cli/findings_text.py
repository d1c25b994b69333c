"""Findings as an operator reads them, in 80 columns."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import typer

from habitus.cli.memory_text import counted, printable
from habitus.schemas.findings import Finding, Level

_COLUMNS, _MARGIN = 80, " " * 11
_LABELS: dict[Level, tuple[str, str]] = {
    "ok": ("ok", "green"),
    "note": ("note", "blue"),
    "unchecked": ("?", "blue"),
    "warning": ("warning", "yellow"),
    "fault": ("FAULT", "red"),
}


def print_findings(findings: Iterable[Finding], *, err: bool = False) -> None:
    """In colour at a terminal."""
    printed: set[str] = set()
    for finding in findings:
        is_repeat = bool(finding.commands) and printed >= {*finding.commands}
        printed |= {*finding.commands}
        shown = replace(finding, commands=["# as above"]) if is_repeat else finding
        for line in _lines(shown):
            typer.echo(line, err=err)


def verdict(findings: Iterable[Finding]) -> str:
    counts = Counter(finding.level for finding in findings)
    parts = [counted(counts["fault"], "fault") if counts["fault"] else "No fault"]
    parts += [counted(counts["warning"], "warning")] * bool(counts["warning"])
    parts += [f"{counted(counts['unchecked'], 'check')} not made"] * bool(counts["unchecked"])
    return f"{', '.join(parts)}."


def _lines(finding: Finding) -> Iterator[str]:
    label, colour = _LABELS[finding.level]
    first, *others = _wrapped(finding.text)
    yield f"  {typer.style(label.ljust(8), fg=colour)} {first.lstrip()}"
    yield from others
    if finding.cure:
        yield from _wrapped(f"Cure: {finding.cure}")
    if finding.commands:
        yield ""
        for command in finding.commands:
            yield from (f"{_MARGIN}{printable(line)}" for line in command.split("\n"))
        yield ""


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(
        printable(" ".join(text.split())),
        _COLUMNS,
        initial_indent=_MARGIN,
        subsequent_indent=_MARGIN,
        break_long_words=False,
        break_on_hyphens=False,
    )
