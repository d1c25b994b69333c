"""What it takes to make the stored rules those that a folder declares. It changes nothing."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from habitus.memory.kernel.context import Reader
from habitus.memory.rules import weakening
from habitus.memory.rules.conflicts import ConflictIndex, conflicts_among
from habitus.memory.rules.index import Rule
from habitus.memory.rules.lifecycle import last_change
from habitus.memory.rules.records import RULES, TENANT, VERSIONS, StoredRule, show_time
from habitus.memory.rules.rulebooks import Rulebook
from habitus.memory.rules.transfer import as_written
from habitus.memory.rules.validate import build_rule
from habitus.memory.values import digest
from habitus.schemas.envelope import Json

APPLIED = "apply-"  # begins the id of each event that carries out a plan
EVERY_ROLE = Rulebook("role")
_BY_ITSELF = ("expiry", "learning")  # changes that the rule's own fields ask for

Action = Literal["create", "update", "delete"]
_Address = tuple[str, str]  # a rule's owner and key


class Declared(NamedTuple):
    """A checked rule. `source` says where its id is written."""

    book: Rulebook
    rule: Json
    source: str


@dataclass(frozen=True)
class Change:
    """`drift` is the rule's last change, if that undid or went beyond an earlier apply."""

    book: Rulebook
    before: StoredRule | None
    after: StoredRule | None
    source: str | None = None
    drift: Json | None = None

    @property
    def action(self) -> Action:
        return "create" if self.before is None else "delete" if self.after is None else "update"

    @property
    def rule(self) -> StoredRule:
        rule = self.after or self.before
        assert rule is not None
        return rule

    def differences(self) -> list[Json]:
        """Field by field. Where a field is absent, so is `before` or `after`."""
        old, new = (dict(_leaves(as_written(r))) if r else {} for r in (self.before, self.after))
        sides = {"before": old, "after": new}
        return [
            {"field": ".".join(path)} | {k: side[path] for k, side in sides.items() if path in side}
            for path in new | old
            if path not in old or path not in new or digest(old[path]) != digest(new[path])
        ]


@dataclass
class Plan:
    """`changes` are in the order in which to make them. With `faults` it cannot be carried out.

    `fingerprint` differs once the changes would, or any rule that the folder answers for has.
    """

    changes: list[Change] = field(default_factory=list)
    unchanged: int = 0
    missing: list[Change] = field(default_factory=list)  # what pruning would delete
    learned: list[Declared] = field(default_factory=list)  # in the folder, and left alone
    faults: list[str] = field(default_factory=list)
    fingerprint: str = ""


def make_plan(
    reader: Reader, declared: list[Declared], covered: set[Rulebook], *, prune: bool, now: int
) -> Plan:
    """`covered` is the rulebooks of which the folder has every rule that a person wrote."""
    plan, owners = Plan(), sorted({book.owner for book in covered})
    stored = {(o, rule.key): rule for o in owners for rule in reader.view(o).scan(RULES)}
    versions = [[*at, r.version] for at, r in stored.items() if _is_covered(at[0], r, covered)]
    for one in declared:
        wanted = build_rule(one.rule, "")
        before = stored.pop((one.book.owner, wanted.key), None)
        if before is not None and _is_learned(before):
            plan.learned.append(one)
            if not _is_learned(wanted):
                plan.faults.append(f"{one.source}: id: a learned rule has it; choose another")
            continue
        wanted = _as_it_ages(wanted, before, now) if before else wanted
        if before and digest(as_written(wanted)) == digest(as_written(before)):
            plan.unchanged += 1
        else:
            drift = _drift(reader, one.book.owner, wanted.key)
            plan.changes.append(Change(one.book, before, wanted, one.source, drift))
    absent = [
        Change(_book_of(owner, rule), rule, None)
        for (owner, _), rule in sorted(stored.items(), key=lambda row: (row[0][0], row[1].saved))
        if _is_covered(owner, rule, covered)
    ]
    (plan.changes if prune else plan.missing).extend(absent)
    plan.changes.sort(key=_turn)
    plan.faults += _lack_of_room(reader, plan.changes)
    steps = [[change.book.owner, change.action, as_written(change.rule)] for change in plan.changes]
    plan.fingerprint = digest([reader.view(TENANT).tenant, versions, steps])
    return plan


def _book_of(owner: str, rule: StoredRule) -> Rulebook:
    return Rulebook(rule.scope, owner or None, rule.role_id)


def _is_learned(rule: StoredRule) -> bool:
    return rule.created_from != "manual"


def _is_covered(owner: str, rule: StoredRule, covered: set[Rulebook]) -> bool:
    in_a_book = _book_of(owner, rule) in covered or (rule.scope == "role" and EVERY_ROLE in covered)
    return in_a_book and not _is_learned(rule)


def _as_it_ages(wanted: StoredRule, before: StoredRule, now: int) -> StoredRule:
    """An expiry or an adaptation that the rule itself asks for is no drift."""
    has_lapsed = wanted.expires_at is not None and wanted.expires_at <= now
    if has_lapsed and before.status == "expired" and wanted.status != "inactive":
        wanted = replace(wanted, status="expired")
    adaptive = wanted.params.get("adaptive_threshold")
    if before.adapted and adaptive and adaptive == before.params.get("adaptive_threshold"):
        wanted = replace(wanted, params=wanted.params | adaptive["adjust"])
    return wanted


def _drift(reader: Reader, owner: str, key: str) -> Json | None:
    versions = [v for v in reader.view(owner).scan(VERSIONS, key) if v.by not in _BY_ITSELF]
    applied = [version.event_id.startswith(APPLIED) for version in versions]
    if not any(applied) or applied[-1]:
        return None
    last = versions[-1]
    return {"change": last.change, "by": last.by, "time": show_time(last.time)}


def _leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, dict) and (value or len(path) < 2):
        for key, item in value.items():
            yield from _leaves(item, (*path, key))
    else:
        yield path, value


def _turn(change: Change) -> int:
    """What guards more comes first and what guards less last, so that no step slips between."""
    before, after = change.before, change.after
    guarded = before is not None and before.enforced and before.status == "active"
    if after is None:
        return 5 if guarded else 4
    if after.status != "active" or (guarded and not after.enforced):
        return 3
    if before and before.status == "active" and not weakening.still_matches(before, after):
        return 2
    return 0 if after.enforced else 1


def _lack_of_room(reader: Reader, changes: list[Change]) -> Iterator[str]:
    """Rules are created before any is deleted."""
    room: dict[str, int] = {}
    for change in (change for change in changes if change.action == "create"):
        view = reader.view(owner := change.book.owner)
        most = view.policy.max_rules_per_user
        room[owner] = room.get(owner, most - min(view.count(RULES), most)) - 1
        if room[owner] == -1:
            whose = f"the user {owner} may have {most}" if owner else f"{most} may be shared"
            yield f"{change.source}: no room for this rule: {whose}, and deleting comes last"


def conflicts_after(reader: Reader, changes: list[Change], now: int) -> list[Json]:
    """Those that the saved rules will have. A shared one is also set beside every user's."""
    saved = _numbered(reader, changes)
    touched = {(change.book.owner, change.rule.key) for change in changes}
    owners = {TENANT, *(owner for owner, _ in saved)}
    shares = any(owner == TENANT for owner, _ in saved)
    rows = (
        reader.rows(RULES) if shares else [r for o in owners for r in reader.rows(RULES, owner=o)]
    )
    kept = {(owner, rule.key): rule for owner, rule in rows if (owner, rule.key) not in touched}
    indexes, newly_shared = {owner: ConflictIndex() for owner in owners}, ConflictIndex()
    for (owner, key), rule in kept.items():
        if owner in indexes:
            indexes[owner].update(key, rule)
    found: list[Json] = []
    # A rule is indexed after its turn, so that a pair is named once.
    for (owner, key), rule in sorted(saved.items(), key=lambda row: row[0][0] != TENANT):
        if rule.status in ("active", "shadow"):
            found += _conflicts(owner, rule, [indexes[o] for o in {owner, TENANT}], now)
        indexes[owner].update(key, rule)
        newly_shared.update(key, rule if owner == TENANT else None)
    for (owner, _), rule in kept.items() if shares else ():
        if owner != TENANT and rule.status == "active":
            found += _conflicts(owner, rule, [newly_shared], now)
    return found


def _numbered(reader: Reader, changes: list[Change]) -> dict[_Address, StoredRule]:
    """The rules to be saved, each with its place among the saves, since that breaks ties."""
    saves: Counter[str] = Counter()
    rules = {}
    for change in changes:
        if (rule := change.after) is not None:
            saves[owner := change.book.owner] += 1
            number = last_change(reader.view(owner)) + saves[owner]
            rules[owner, rule.key] = replace(rule, saved=number)
    return rules


def _conflicts(owner: str, rule: StoredRule, indexes: list[ConflictIndex], now: int) -> list[Json]:
    others = [Rule(index.rules[key]) for index in indexes for key in index.candidates(rule)]
    named = _book_of(owner, rule)._asdict() | {"id": rule.id}
    return [{"rule": named, **one} for one in conflicts_among(rule, others, now)] if others else []
