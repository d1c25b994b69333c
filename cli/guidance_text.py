"""A workflow's guidance as lines of text."""

from collections.abc import Iterator, Sequence

from habitus.cli.memory_text import table
from habitus.memory.guidance.accuracy import Accuracy
from habitus.memory.guidance.process_map import HandOver, ProcessMap, Step
from habitus.schemas.envelope import Json
from habitus.service.guidance import summary
from habitus.service.guidance.captions import counted, share


def figures(whole: ProcessMap, accuracy: Accuracy) -> Iterator[str]:
    endings = f"{whole.completed:,} completed, {whole.failed:,} failed"
    if cancelled := whole.runs - whole.completed - whole.failed:
        endings += f", {cancelled:,} cancelled"
    yield f"{counted(whole.runs, 'run')}: {endings}."
    if accuracy.scored:
        ours, plain = (hits / accuracy.scored for hits in (accuracy.hits, accuracy.baseline_hits))
        yield f"Next step predicted: {ours:.1%}. By a plain baseline: {plain:.1%}."
    yield summary.method(accuracy)


def sentences(group: list[Json]) -> list[str]:
    shown, others = summary.folded(group)
    *first, last = (condition["text"] for condition in shown)
    return [*first, last + (f" ({len(others)} more like it)" if others else "")]


def tables(whole: ProcessMap, most: int | None) -> Iterator[str]:
    steps = [
        (one.name, *_runs(one), one.times, one.failures, one.rejections) for one in whole.steps
    ]
    header = "RUNS", "RUNS THAT FAILED", "TIMES"
    own = "FAILURES", "REJECTIONS"
    yield from _commonest(("STEP", *header, *own), steps, most, whole.steps_left_out)
    hand_overs = [
        (one.source or "(start)", one.target or "(end)", *_runs(one), one.count)
        for one in whole.hand_overs
    ]
    yield from _commonest(("FROM", "TO", *header), hand_overs, most, whole.hand_overs_left_out)


def _runs(part: Step | HandOver) -> tuple[int, str]:
    return part.runs, share(part.failed_runs, part.runs)


def _commonest(
    header: tuple[str, ...], rows: Sequence[Sequence[object]], most: int | None, left_out: int
) -> Iterator[str]:
    yield ""
    yield from table(header, rows[:most])
    if more := len(rows) - len(rows[:most]) + left_out:
        yield f"and {counted(more, 'rarer one')}"
