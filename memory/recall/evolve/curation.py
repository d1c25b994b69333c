"""Curation: the bullets that a fit and the proposals make, and which of them the budget keeps."""

from collections.abc import Sequence
from typing import Literal

from habitus.memory.recall.bullets import compose, parse
from habitus.memory.recall.evolve.cases import Case
from habitus.memory.recall.evolve.fitting import fit
from habitus.memory.recall.evolve.generation import GENERAL_PENALTY, LABEL_PENALTY, Candidate
from habitus.memory.recall.versions import tokens
from habitus.memory.recall.words import NEGATIONS, is_unspaced, listed, stem, words
from habitus.schemas.recall import Bullet, Proposal

Origin = Literal["model", "user"]

_PADDING = listed("a an the please always should must to is are be that any all some s of it")
_SAME = {
    stem(word): synonyms[0]
    for synonyms in (
        ("prefer", "prioritize", "prioritise", "favor", "favour", "boost"),
        ("memory", "entry", "turn"),
        ("not", "never"),
        ("when", "if", "whenever"),
    )
    for word in synonyms
}
_TURNING = NEGATIONS | {
    stem(word)
    for word in listed("avoid stop skip exclude ignore except unless only less least fewer rarely")
}
_SLIGHT = 0.05  # a weight, or a change in one, that is not worth a line
_DISCREDITED = 3


def as_bullet(proposal: Proposal, origin: Origin) -> Bullet:
    """It acts only if code can read its condition. Else its own words stand, as advice."""
    when = parse(proposal.condition)
    if proposal.effect is not None and when is not None:
        return compose(when, proposal.effect).model_copy(update={"origin": origin})
    return Bullet(
        section=proposal.section,
        words=proposal.text,
        correction=proposal.correction,
        condition=proposal.condition,
        when=when,
        origin=origin,
    )


def says_the_same(one: Bullet, other: Bullet) -> bool:
    """One may add a word in five to the other, but not change one, nor add one that turns the
    sense. No list of opposites is ever complete, so a changed word always keeps two bullets apart.
    So does any addition in a script without spaces, where one character more may be a denial.
    """
    if one.when != other.when or (
        one.when is None and _gist(one.condition) != _gist(other.condition)
    ):
        return False
    short, long = sorted((_gist(f"{b.words} {b.correction or ''}") for b in (one, other)), key=len)
    added, matched = [], 0
    for word in long:
        if short[matched : matched + 1] == [word]:
            matched += 1
        else:
            added.append(word)
    turns = any(word in _TURNING or is_unspaced(word) for word in added)
    return matched == len(short) and len(added) <= len(long) / 5 and not turns


def _gist(text: str) -> list[str]:
    return [_SAME.get(stem(word), stem(word)) for word in words(text) if word not in _PADDING]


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
