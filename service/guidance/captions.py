"""The words on a process map, and the room that they need."""

import re
import unicodedata

from habitus.memory.guidance.evidence import Counts, matters
from habitus.memory.guidance.process_map import HandOver, ProcessMap, Step
from habitus.service.unseen import spelled_out

_WIDEST_LINE, _MOST_LINES = 200, 3
_CHANCE = 0.002  # low, since a map has a hundred rates
RISK = "\N{BLACK UP-POINTING TRIANGLE}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def share(some: int, of: int) -> str:
    """Only none is 0%, and only all is 100%."""
    rate = some / max(1, of)
    return "<1%" if 0 < rate < 0.01 else ">99%" if 0.99 < rate < 1 else f"{rate:.0%}"


def is_risky(part: Step | HandOver, whole: ProcessMap) -> bool:
    """Whether its runs failed much more often than the others did, and hardly by chance."""
    others = whole.failed - part.failed_runs, whole.runs - part.runs
    counts = Counts(part.failed_runs, part.runs, *others)
    return matters(counts.rate, counts.other_rate) and counts.chance < _CHANCE


def of_step(step: Step, whole: ProcessMap) -> list[str]:
    failed = f"{RISK} " * is_risky(step, whole) + f"{share(step.failed_runs, step.runs)} failed"
    runs = counted(step.runs, "run") + (f" · {failed}" if whole.failed else "")
    own = (step.failures, "step failure"), (step.rejections, "rejection")
    return [runs, *(counted(*one) for one in own if one[0])]


def of_hand_over(one: HandOver, whole: ProcessMap) -> str:
    failed = f" {RISK} {share(one.failed_runs, one.runs)}" if is_risky(one, whole) else ""
    return f"{one.count:,}{failed}"


def lines_of(name: str) -> list[str]:
    """One that is too long keeps its end, where similar names mostly differ."""
    text = " ".join(spelled_out(name).split()) or "[blank]"
    most = int(_WIDEST_LINE * len(text) / width(text))
    lines = [""]
    for word in re.findall(rf"[^ _/.-]{{1,{most - 1}}}[ _/.-]?|.", text):
        if len(lines[-1] + word.rstrip()) > most:
            lines[-1:] = lines[-1].rstrip(), ""
        lines[-1] += word
    return [*lines[: _MOST_LINES - 1], "…" + text[1 - most :]] if lines[_MOST_LINES:] else lines


def width(text: str) -> float:
    """In pixels, at a size of 12. It is on the wide side, since the font is the reader's."""
    return sum(map(_width, text))


def _width(character: str) -> float:
    if character in "MWmw%@" or unicodedata.east_asian_width(character) in "WF":
        return 12
    return 4.5 if character in " ,.:ijlftr" else 8.6 if character.isupper() else 7.5
