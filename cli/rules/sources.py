"""Reads files of rules, checks each rule as a worker will, and names each fault's file and line."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from habitus.cli.memory_text import counted, printable
from habitus.cli.printing import say
from habitus.memory.rules.faults import Fault, faults_of
from habitus.memory.rules.plan import Declared
from habitus.memory.rules.rulebooks import Rulebook
from habitus.memory.rules.transfer import checked_rule
from habitus.memory.rules.validate import FieldPath
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError, Refusal
from habitus.schemas.parsing import clean_text
from habitus.schemas.policy import Policy
from habitus.schemas.rules import is_shared
from habitus.service.importers.documents import MAX_BYTES, DocumentFile

_FAULTS_SHOWN = 100
_MOST_CHARACTERS = 2 * MAX_BYTES  # of all the files, with their aliases written out
_LONGEST_USER_ID = 255
_NO_ID = "required, since it is how one apply finds the rule of the last"
_NOBODY = "whose rule is this? Give it a `scope` of tenant or role, or a `user_id`, or pass --user"


class RuleSources:
    """With a `book`, every rule must be of it. `user_id` is for the rules that are not shared.

    If the files are `declaring`, they are the rules' home: each rule needs an id and an owner,
    its own `user_id` comes before the one given, and a file may be empty.
    """

    def __init__(
        self, policy: Policy, book: Rulebook | None, user_id: str | None, *, declaring: bool
    ) -> None:
        self._policy, self._book, self._user_id, self._declaring = policy, book, user_id, declaring
        self._rules: list[Declared] = []
        self._ids: dict[tuple[Rulebook, str], str] = {}  # and where each is written
        self._counts: Counter[str] = Counter()

    def read(self, paths: Iterable[str]) -> list[Declared]:
        """Raises unless there is no fault at all."""
        faults, size = list[str](), 0
        for path in paths:
            try:
                file = DocumentFile(path)
            except HabitusError as error:
                faults.append(str(error))
                continue
            if (size := size + file.size) > _MOST_CHARACTERS:
                faults.append(f"{file.name}: the files pass {_MOST_CHARACTERS >> 20} MiB in all")
                break
            if not (file.documents or self._declaring):
                faults.append(f"{file.name} is empty")
            found = sorted([*file.repeated_keys, *self._read(file)], key=lambda one: one[0] or 0)
            faults += [f"{file.place(line)}: {text}" for line, text in dict.fromkeys(found)]
        refuse(faults)
        return self._rules

    def _read(self, file: DocumentFile) -> Iterator[tuple[int | None, str]]:
        for number, document in enumerate(file.documents):
            within: FieldPath = (number,)
            if isinstance(document, dict) and "rules" in document:
                for key in (key for key in document if key != "rules"):
                    yield file.line((number, key)), f"{key[:80]}: unknown key beside rules"
                within, document = (number, "rules"), document["rules"]
            listed = enumerate(document) if isinstance(document, list) else None
            alone = [] if document is None else [(within, document)]
            for place, written in (((*within, n), one) for n, one in listed) if listed else alone:
                for path, problem in self._take(written, file.place(file.line((*place, "id")))):
                    field = ".".join(str(part)[:80] for part in path)
                    yield file.line((*place, *path)), f"{field}: {problem}" if field else problem

    def _take(self, written: Any, source: str) -> Iterator[Fault]:
        if not isinstance(written, dict):
            yield Fault((), "expected a rule, which is a mapping of fields")
            return
        rule = None
        try:
            written = self._book.place(written) if self._book else written
            rule = checked_rule(written, self._policy)
        except Refusal as refusal:
            yield from faults_of(written, refusal)
        book = self._book_of(rule or written, written.get("user_id"))
        if self._declaring:
            yield from _faults_in_declaring(written, book if rule else None)
        if (rule_id := (rule or written).get("id")) is not None:
            if (name := (book, str(rule_id))) in self._ids:
                yield Fault(("id",), f"another rule has the same id, at {self._ids[name]}")
            self._ids.setdefault(name, source)
        self._counts[owner := book.user_id or book.scope.replace("role", "tenant")] += 1
        if self._counts[owner] == (most := self._policy.max_rules_per_user) + 1:
            yield Fault((), f"a user may have {most} rules, and as many may be shared")
        if rule is not None:
            self._rules.append(Declared(book, rule, clean_text(source)))

    def _book_of(self, rule: Json, named: Any) -> Rulebook:
        """Also of a rule that was refused."""
        if is_shared(rule):
            return Rulebook.shared(str(rule.get("role_id") or ""))
        own = _user_id(named)
        return Rulebook("user", (own or self._user_id) if self._declaring else self._user_id or own)


def _user_id(named: Any) -> str | None:
    is_an_id = type(named) in (str, int) and 0 < len(str(named)) <= _LONGEST_USER_ID
    return clean_text(str(named)) if is_an_id else None


def _faults_in_declaring(written: Json, book: Rulebook | None) -> Iterator[Fault]:
    if written.get("id") is None:
        yield Fault(("id",), _NO_ID)
    if isinstance(trigger := written.get("trigger_condition"), dict):
        for part in (part for part, value in trigger.items() if value is None):
            yield Fault(("trigger_condition", part), "has no value, so it would match everything")
    named = written.get("user_id")
    if is_shared(written):
        if named not in (None, ""):
            yield Fault(("user_id",), "a shared rule is no user's: remove this, or the scope")
    elif "user_id" in written and _user_id(named) is None:
        yield Fault(("user_id",), f"must be text of 1 to {_LONGEST_USER_ID} characters")
    elif book is not None and book.user_id is None:
        yield Fault((), _NOBODY)


def refuse(faults: list[str]) -> None:
    """One fault is the error itself. Several are printed, a line each, ahead of their count."""
    if len(faults) == 1:
        raise HabitusError(printable(faults[0]))
    for fault in faults[:_FAULTS_SHOWN]:
        say(printable(fault))
    if faults:
        shown = f", of which these are the first {_FAULTS_SHOWN}" * (len(faults) > _FAULTS_SHOWN)
        raise HabitusError(f"{counted(len(faults), 'fault')}{shown}. Nothing was changed.")
