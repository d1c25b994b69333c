"""Curation: the bullets that a fit and the proposals make, and which the budget has room for."""

from collections.abc import Sequence

from habitus.memory.recall.evolve.advice import says_the_same
from habitus.memory.recall.evolve.cases import Case
from habitus.memory.recall.evolve.fitting import fit
from habitus.memory.recall.evolve.generation import GENERAL_PENALTY, LABEL_PENALTY, Candidate
from habitus.memory.recall.versions import tokens
from habitus.memory.recall.wording import compose
from habitus.schemas.recall import Bullet

_SLIGHT = 0.05  # a weight, or a change in one, that is not worth a line
_DISCREDITED = 3


def weighs(bullet: Bullet) -> bool:
    return bullet.effect is not None and bullet.effect.kind != "filter"


def filters(bullet: Bullet) -> bool:
    return bullet.effect is not None and bullet.effect.kind == "filter"


def reweigh(
    cases: Sequence[Case],
    playbook: Sequence[Bullet],
    generated: Sequence[Candidate],
    proposed: Sequence[Bullet],
) -> list[Bullet]:
    """A weight that changes sign makes the opposite bullet, so the old one goes and a new comes."""
    standing = {c: b for b in playbook if (c := _candidate(b, GENERAL_PENALTY))}
    suggested = {c: b for b in proposed if (c := _candidate(b, LABEL_PENALTY))}
    start = {c: b.effect.weight for c, b in standing.items() if b.effect}
    result = [bullet for bullet in playbook if not weighs(bullet)]
    for candidate, weight in fit(cases, start, [*generated, *suggested]).items():
        effect, old = candidate.effect.weighing(round(weight, 2)), standing.get(candidate)
        if abs(weight) < _SLIGHT:
            continue
        if old is None or start[candidate] * weight < 0:
            origin = suggested[candidate].origin if candidate in suggested else "feedback"
            result.append(compose(candidate.when, effect).model_copy(update={"origin": origin}))
        elif abs(weight - start[candidate]) < _SLIGHT:
            result.append(old)
        else:
            result.append(old.model_copy(update={"effect": effect}))
    return result


def with_advice(playbook: Sequence[Bullet], advice: Sequence[Bullet], budget: int) -> list[Bullet]:
    """Advice that is new and has room joins. Advice that mostly did harm goes."""
    result = [
        bullet
        for bullet in playbook
        if bullet.effect is not None or bullet.harmful < 2 * bullet.helpful + _DISCREDITED
    ]
    heard = [bullet for bullet in playbook if bullet.effect is None]
    for bullet in advice:
        if tokens([*result, bullet]) <= budget and not any(says_the_same(bullet, b) for b in heard):
            result.append(bullet)
            heard.append(bullet)
    return result


def within_budget(playbook: Sequence[Bullet], budget: int) -> list[Bullet]:
    """Advice gives way first, since nothing proves it; then whatever has helped least."""
    kept: list[Bullet] = []
    for bullet in sorted(playbook, key=lambda b: (b.effect is None, b.harmful - b.helpful)):
        if tokens([*kept, bullet]) <= budget:
            kept.append(bullet)
    return [bullet for bullet in playbook if bullet in kept]


def _candidate(bullet: Bullet, penalty: float) -> Candidate | None:
    if bullet.effect is None or not weighs(bullet):
        return None
    return Candidate(bullet.when or (), bullet.effect.weighing(0), penalty)
