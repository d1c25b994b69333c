"""A bullet's condition, as text and parsed, and its words, which are made from its effect."""

import re

from pydantic import ValidationError

from habitus.schemas.recall import Bullet, Clause, Condition, Effect, Section

NAMES_A_SPEAKER: Condition = (Clause(subject="names", values=("speaker",)),)
NAMES_A_DATE: Condition = (Clause(subject="names", values=("date",)),)

_VALUE = r"""(?:'([^']+)'|"([^"]+)"|([^\s'"=]+))"""
_FORMS = (
    ("names", re.compile(r"()query names an? (speaker|date)()()", re.IGNORECASE)),
    ("query", re.compile(rf"()query contains {_VALUE}", re.IGNORECASE)),
    ("context", re.compile(rf"(?:context\.)?([\w.-]+) ?==? ?{_VALUE}")),
    ("", re.compile(rf"(){_VALUE}")),  # one more value for the clause before it
)
_OUTSIDE_QUOTES = r"""(?=(?:[^'"]|'[^']*'|"[^"]*")*$)"""
_AND, _OR = (re.compile(f" {word} {_OUTSIDE_QUOTES}", re.IGNORECASE) for word in ("AND", "OR"))
_MOST_CLAUSES = 8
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


def label_is(name: str, value: str) -> Clause:
    return Clause(subject="context", key=name, values=(value,))


def query_has(word: str) -> Clause:
    return Clause(subject="query", values=(word,))


def parse(text: str) -> Condition | None:
    """None if it is not in the grammar. OR binds tighter than AND, and keeps to one subject."""
    text = " ".join(text.split())
    if text.casefold() in ("", "always", "true", "any", "*"):
        return ()
    parts = _AND.split(text)
    clauses = tuple(clause for part in parts if (clause := _parse_clause(part.strip("()"))))
    return clauses if len(clauses) == len(parts) <= _MOST_CLAUSES else None


def render(condition: Condition) -> str:
    return " AND ".join(_render_clause(clause) for clause in condition) or "always"


def _parse_clause(text: str) -> Clause | None:
    about, values = None, []
    for alternative in _OR.split(text):
        matches = ((subject, form.fullmatch(alternative)) for subject, form in _FORMS)
        subject, found = next(((s, found) for s, found in matches if found), ("", None))
        if found is None or (subject and about not in (None, (subject, found[1]))):
            return None
        about = (subject, found[1]) if subject else about
        if about is None:
            return None
        values.append((found[2] or found[3] or found[4]).casefold())
    try:
        subject, key = about or ("", "")
        fields = {"subject": subject, "key": key.casefold() or None, "values": sorted(set(values))}
        return Clause.model_validate(fields)
    except ValidationError:
        return None


def _render_clause(clause: Clause) -> str:
    if clause.subject == "names":
        return " OR ".join(f"query names a {value}" for value in clause.values)
    if clause.subject == "query":
        return "query contains " + " OR ".join(_quoted(value) for value in clause.values)
    values = (v if re.fullmatch(r"[\w.-]+", v) else _quoted(v) for v in clause.values)
    return " OR ".join(f"{clause.key}={value}" for value in values)


def _quoted(value: str) -> str:
    return f'"{value}"' if "'" in value else f"'{value}'"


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
