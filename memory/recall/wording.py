"""An acting bullet's words are made from its effect, so that they cannot say something else."""

from habitus.memory.recall.conditions import render
from habitus.schemas.recall import Bullet, Condition, Effect, Section

_SUBJECTS = {
    "named_speaker": "what the speaker named in the query said",
    "long": "longer turns",
    "novel": "turns that bring up something new",
    "question": "turns that end in a question",
    "opening": "the first two turns of a conversation",
    "dated": "turns that say when something happened",
    "first_person": "turns in the first person",
    "similar": "turns close in meaning to the query",
    "speaker": "what {} said",
    "role": "turns in the role {}",
    "label": "turns labelled {}",
    "term": "turns about '{}'",
    "memory": "the memory {}",
    "next": "the turn that comes {} after a match",
    "previous": "the turn that comes {} before a match",
    "reply": "the reply to a question that matches",
    "passage": "turns whose neighbours together cover the query",
    "conversation": "the rest of a conversation that has a match",
    "named": "turns from the period that the query names",
    "recent": "the last {} days of conversation",
}


def compose(when: Condition, effect: Effect) -> Bullet:
    subject = _SUBJECTS[effect.target].format((effect.value or "")[:200])
    section: Section = "context_engineering_rules"
    correction = None
    if effect.kind == "filter":
        section, words = "common_mistakes", f"Recalled {subject}, and it did harm"
        correction = f"Leave out {subject}"
    elif effect.weight < 0:
        section, words = "common_mistakes", f"Recalled {subject} when the answer needed others"
        correction = f"Rank {subject} lower"
    elif effect.kind == "expand":
        words = f"Also search for {subject}"
    elif effect.kind == "widen":
        words = f"Include {subject}"
    else:
        section, words = "retrieval_strategies", f"Prefer {subject}"
    return Bullet(
        section=section,
        words=words,
        correction=correction,
        condition=render(when)[:1000],
        when=when,
        effect=effect,
    )
