"""Narrows the search for conflicts, so that saving a rule does not compare it with every other."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator

from habitus.memory.rules.records import StoredRule
from habitus.memory.rules.triggers.globs import glob
from habitus.memory.values import digest
from habitus.schemas.envelope import label_text

_NONE: frozenset[str] = frozenset()


class _Sets:
    """Rule ids, filed under texts."""

    def __init__(self) -> None:
        self._ids: dict[str, set[str]] = {}
        self._texts: list[str] = []

    def __getitem__(self, text: str) -> set[str] | frozenset[str]:
        return self._ids.get(text, _NONE)

    def toggle(self, text: str, rule_id: str) -> None:
        if text not in self._ids:
            self._ids[text] = set()
            insort(self._texts, text)
        self._ids[text] ^= {rule_id}
        if not self._ids[text]:
            del self._ids[text], self._texts[bisect_left(self._texts, text)]

    def agreeing_with(self, text: str) -> set[str]:
        """Those under a text that begins with this one, or that this one begins with."""
        found = set[str]().union(*(self[text[:length]] for length in range(len(text))))
        place = bisect_left(self._texts, text)
        while place < len(self._texts) and self._texts[place].startswith(text):
            found |= self._ids[self._texts[place]]
            place += 1
        return found


class Rivals:
    """An index of the active rules. What `of` leaves out cannot conflict; the rest may."""

    def __init__(self) -> None:
        self._rules: dict[str, StoredRule] = {}
        self._twins, self._actions, self._pins = _Sets(), _Sets(), _Sets()
        self._starts, self._ends = _Sets(), _Sets()

    def update(self, key: str, record: StoredRule | None) -> None:
        if before := self._rules.pop(key, None):
            self._toggle(before)
        if record is not None and record.status == "active":
            self._rules[key] = record
            self._toggle(record)

    def of(self, rule: StoredRule, actions: Iterable[str]) -> set[str]:
        """Rules with the same trigger and action, and those with one of these other actions."""
        start, end = _literal_ends(rule)
        opposed = [ids for action in actions if (ids := self._actions[action])]
        found: set[str] = set()
        if opposed:
            shelf, text = (self._ends, end) if len(end) > len(start) else (self._starts, start)
            near = shelf.agreeing_with(text)
            found.update(*(near & ids for ids in opposed))
        for name, value in _pins(rule):
            found = (found - self._pins[name]) | (found & self._pins[value])
        return (found | self._twins[_twin(rule)]) - {rule.id}

    def _toggle(self, rule: StoredRule) -> None:
        start, end = _literal_ends(rule)
        self._starts.toggle(start, rule.id)
        self._ends.toggle(end, rule.id)
        self._twins.toggle(_twin(rule), rule.id)
        self._actions.toggle(rule.action, rule.id)
        for pin in _pins(rule):
            for text in pin:
                self._pins.toggle(text, rule.id)


def _twin(rule: StoredRule) -> str:
    return digest([rule.trigger, rule.action])


def _literal_ends(rule: StoredRule) -> tuple[str, str]:
    """The text that a matching step's name starts with and, backwards, that it ends with."""
    step = glob(rule.trigger.get("step_pattern", "*"))
    return step.prefix, step.suffix[::-1]


def _pins(rule: StoredRule) -> Iterator[tuple[str, str]]:
    """(a thing, that thing with its value), for each that the rule holds to a single value."""
    pinned = [("agent", "", rule.agent_id)] if rule.agent_id else []
    labels = rule.trigger.get("context_condition", {})
    pinned += [("label", name, label_text(value)) for name, value in labels.items()]
    if (data := rule.trigger.get("data_pattern")) and data["operator"] == "==":
        pinned.append(("data", data["field"], digest(data["value"])))
    for kind, name, value in pinned:
        yield f"{kind}\x00{name}", f"{kind}\x00{name}\x00{value}"
