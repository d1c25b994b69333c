"""The workflow's part of a checkout: what comes next, and the conditions."""

from habitus.memory.guidance import thresholds
from habitus.memory.guidance.junctures import JuncturesIndex
from habitus.memory.guidance.messages import Advice, PathStanding, Situation
from habitus.memory.guidance.prediction import Asker, next_steps
from habitus.memory.guidance.records import EXAMPLE_PAGES, FINDINGS, QUARANTINED_PATHS, WORKFLOWS
from habitus.memory.guidance.wording import show_condition
from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import Record

MOST_CONDITIONS = 20


def advise(view: View, situation: Situation, asker: Asker, *, is_open: bool) -> Advice:
    if view.get(WORKFLOWS) is None:
        return Advice()

    def is_quarantined(path_id: str) -> bool:
        return view.get(QUARANTINED_PATHS, path_id) is not None

    steps = []
    if is_open:
        junctures = view.index(EXAMPLE_PAGES, JuncturesIndex).read()
        barring = is_quarantined if view.count(QUARANTINED_PATHS) else None
        steps = next_steps(junctures, situation.course, asker, barring)
    conditions = findings.conditions if (findings := view.get(FINDINGS)) else []
    if situation.is_selective:
        facts = situation.course.facts()
        conditions = [one for one in conditions if thresholds.holds(one.when, facts)]
    shown = [show_condition(one) for one in conditions[:MOST_CONDITIONS]]
    return Advice([step._asdict() for step in steps], shown)


def note_standing(ctx: HandlerContext, standing: PathStanding) -> None:
    if standing.is_quarantined:
        ctx.put(QUARANTINED_PATHS, Record(), standing.path_id)
    else:
        ctx.delete(QUARANTINED_PATHS, standing.path_id)
