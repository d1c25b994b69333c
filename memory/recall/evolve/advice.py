"""Proposals as bullets, and when two pieces of advice are the same."""

from typing import Literal

from habitus.memory.recall.conditions import parse
from habitus.memory.recall.wording import compose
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
