"""Approvers whom a guard names in another letter case than their keys do."""

from collections.abc import Iterator
from dataclasses import dataclass

from habitus.memory.rules.records import StoredRule
from habitus.memory.rules.types import RULE_TYPES
from habitus.service.access.keys import list_keys
from habitus.service.session import Session


@dataclass(frozen=True, slots=True)
class KeyHolders:
    """The users who have an active key. Only an admin is told of any."""

    users: frozenset[str]

    @classmethod
    async def of(cls, session: Session) -> "KeyHolders":
        is_admin, database = session.who.scope == "admin", session.backend.store.database
        keys = await list_keys(database, session.tenant) if is_admin else []
        return cls(frozenset(key.user_id for key in keys if key.user_id and key.status == "active"))

    def warnings(self, rule: StoredRule | None) -> Iterator[str]:
        if rule is None or not (lists := RULE_TYPES[rule.rule_type].PEOPLE):
            return
        spellings = {user.casefold(): user for user in sorted(self.users)}
        for person in dict.fromkeys(p for name in lists for p in rule.params.get(name) or ()):
            if person not in self.users and (other := spellings.get(person.casefold())):
                yield f"{person} has no key, and {other} has one: ids must match in letter case"
