"""The report as one HTML file that needs no network and runs no script."""

from pathlib import Path

from habitus.service.guidance.captions import counted
from habitus.service.guidance.page import STYLE, render
from habitus.service.importers.files import label
from habitus.service.importers.learning import picture
from habitus.service.importers.learning.report import COVERAGE_METHOD, Report, runs, share
from habitus.service.templates import templates
from habitus.service.unseen import spelled_out


def write(report: Report, logs: list[str], destination: Path) -> None:
    title = Path(label(logs[0])).name if len(logs) == 1 else f"a log of {len(logs):,} files"
    destination.write_text(_render(report, title), encoding="utf-8", errors="replace")


def _render(report: Report, title: str) -> str:
    environment = templates("habitus.service.importers.learning")
    environment.filters |= {"counted": counted, "runs": runs, "share": share, "n": "{:,}".format}
    found = report.guidance
    guidance = render(
        found.process_map, found.conditions, found.accuracy, found.why_no_conditions()
    )
    return environment.get_template("page.html").render(
        guidance=guidance,
        notes=[spelled_out(note) for note in found.notes()],
        style=STYLE,
        report=report,
        roles=report.roles(),
        title=title,
        method=COVERAGE_METHOD,
        picture=picture,
    )
