"""The report as one HTML file that needs no network and runs no script."""

import json
from pathlib import Path

from habitus.service.guidance.captions import counted
from habitus.service.guidance.page import STYLE, render
from habitus.service.importers.files import label
from habitus.service.importers.learning import picture
from habitus.service.importers.learning.report import (
    COVERAGE_METHOD,
    NO_ACTORS,
    Report,
    runs,
    share,
)
from habitus.service.importers.sparing.savings import Saving
from habitus.service.templates import templates
from habitus.service.unseen import spelled_out


def write(report: Report, logs: list[str], destination: Path) -> None:
    title = Path(label(logs[0])).name if len(logs) == 1 else f"a log of {len(logs):,} files"
    destination.write_text(_render(report, title), encoding="utf-8", errors="replace")


def _render(report: Report, title: str) -> str:
    environment = templates("habitus.service.importers.learning")
    environment.filters |= {"counted": counted, "runs": runs, "share": share, "n": "{:,}".format}
    environment.filters |= {"spelled_out": spelled_out, "rules": _rules}
    found = report.guidance
    guidance = render(
        found.process_map, found.conditions, found.accuracy, found.why_no_conditions()
    )
    return environment.get_template("page.html").render(
        guidance=guidance,
        notes=[spelled_out(note) for note in found.notes(report.is_anonymous)],
        style=STYLE,
        report=report,
        roles=report.roles(),
        title=title,
        no_actors=NO_ACTORS,
        method=COVERAGE_METHOD,
        picture=picture,
    )


def _rules(savings: list[Saving]) -> str:
    return json.dumps([saving.rule for saving in savings if saving.rule], indent=2)
