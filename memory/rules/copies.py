"""All that deciding reads of one user, as a copy that a client can keep."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from habitus.memory.erasure.tombstones import erased_at
from habitus.memory.fleet.health import HEALTH, Health
from habitus.memory.kernel.cache import X
from habitus.memory.kernel.context import Reader, View
from habitus.memory.kernel.tables import Table, encode, short
from habitus.memory.rules.index import Indexes, shared_rules
from habitus.memory.rules.lifecycle import last_change
from habitus.memory.rules.records import (
    OPT_OUTS,
    ROLE_RULES,
    RULES,
    SEQUENCE,
    SHARED_RULES,
    SWITCHES,
    OptOut,
    StoredRule,
    Switches,
)
from habitus.schemas.copies import Wanted
from habitus.schemas.ids import derive
from habitus.schemas.steps import StepEffect

# Raise it when the same copy would be decided otherwise. A client of another format asks.
FORMAT = 3
_RULES_AN_ANSWER = 10_000
Groups = dict[tuple[Table[Any], str], dict[str, Any]]


class RuleCopy(msgspec.Struct, dict=True):
    """`version` is the number of the user's last change of rules. `tag` changes with any part."""

    tag: str
    version: int
    unknown_effect: StepEffect
    switches: Switches
    rules: list[StoredRule]
    role_rules: dict[str, list[StoredRule]]
    opt_outs: list[OptOut]
    shared_rules: list[StoredRule]  # the tenant's, and those of the roles that were wanted
    troubled: list[Health]

    @cached_property
    def rule_count(self) -> int:
        lists = self.rules, self.shared_rules, *self.role_rules.values()
        return sum(map(len, lists)) + len(self.opt_outs)

    @cached_property
    def as_indexes(self) -> Indexes:
        groups: Groups = {
            (RULES, ""): {rule.id: rule for rule in self.rules},
            (SHARED_RULES, ""): {rule.key: rule for rule in self.shared_rules},
            (HEALTH, ""): {health.plugin: health for health in self.troubled},
            (SWITCHES, ""): {"": self.switches},
            (OPT_OUTS, ""): {one.key: one for one in self.opt_outs},
        }
        for role_id, rules in self.role_rules.items():
            groups[ROLE_RULES, role_id] = {rule.id: rule for rule in rules}
        return _Indexed(groups)


class _Indexed:
    def __init__(self, groups: Groups) -> None:
        self._groups = groups
        self._built: dict[tuple[Table[Any], str], Any] = {}

    def index(self, table: Table[Any], build: Callable[[], X], group: str = "") -> X:
        found: X | None = self._built.get((table, group))
        if found is None:
            found = build()
            for key, record in self._groups.get((table, group), {}).items():
                found.update(short(key), record)
            if (table, group) in self._groups:
                self._built[table, group] = found
        return found


class Copies(msgspec.Struct):
    """In the order in which they were wanted. None stands for one that is not sent."""

    format: int
    copies: list[RuleCopy | None]


def tags(reader: Reader, wanted: Sequence[Wanted], timeline: str = "") -> list[str]:
    """A few small reads for all of them together. No user's own rules are loaded.

    On another `timeline` of the store, a change's number may stand for other rules.
    """
    views = [reader.view(one.user_id) for one in wanted]
    state, erasures = reader.view("").state, erased_at(reader, [one.user_id for one in wanted])
    state.prefetch([view.address(table) for view in views for table in (SEQUENCE, SWITCHES)])
    roles = {
        view.bucket(ROLE_RULES, role_id): (view, role_id)
        for view, one in zip(views, wanted, strict=True)
        for role_id in one.role_ids
    }
    tables = OPT_OUTS, SHARED_RULES, HEALTH
    state.prefetch_groups({*roles, *(view.bucket(table) for view in views for table in tables)})
    promoted = {
        bucket: _digest(view.scan(ROLE_RULES, role_id)) for bucket, (view, role_id) in roles.items()
    }
    return [
        _digest(
            FORMAT,
            timeline,
            view.policy.unknown_effect,
            last_change(view),
            erasures.get(one.user_id),  # an erasure starts the changes' numbers again
            view.get(SWITCHES),
            view.keys(OPT_OUTS),
            shared_rules(view).version.text,
            view.scan(HEALTH),
            {role_id: promoted[view.bucket(ROLE_RULES, role_id)] for role_id in one.role_ids},
        )
        for view, one in zip(views, wanted, strict=True)
    ]


def changed_copies(reader: Reader, wanted: Sequence[Wanted], timeline: str = "") -> Copies:
    """Of those whose tag is out of date. What does not fit comes with the next answer."""
    copies: list[RuleCopy | None] = []
    room = _RULES_AN_ANSWER
    for one, tag in zip(wanted, tags(reader, wanted, timeline), strict=True):
        is_due = tag != one.tag and room > 0
        copies.append(copy := _copy(reader.view(one.user_id), one, tag) if is_due else None)
        room -= 0 if copy is None else copy.rule_count
    return Copies(FORMAT, copies)


def _copy(view: View, wanted: Wanted, tag: str) -> RuleCopy:
    return RuleCopy(
        tag=tag,
        version=last_change(view),
        unknown_effect=view.policy.unknown_effect,
        switches=view.get(SWITCHES) or Switches(),
        rules=_live(view, RULES),
        role_rules={role_id: view.scan(ROLE_RULES, role_id) for role_id in wanted.role_ids},
        opt_outs=view.scan(OPT_OUTS),
        shared_rules=[
            r for r in _live(view, SHARED_RULES) if r.role_id in (None, *wanted.role_ids)
        ],
        troubled=[replace(health, only="") for health in view.scan(HEALTH)],
    )


def _live(view: View, table: Table[StoredRule]) -> list[StoredRule]:
    return [rule for rule in view.scan(table) if rule.status in ("active", "shadow")]


def _digest(*parts: object) -> str:
    return derive(encode(parts).decode())
