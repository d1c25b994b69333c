"""A rulebook is the rules of one user, of one role or of the tenant. An id is unique within it."""

from typing import NamedTuple

from habitus.memory.kernel.context import Reader, View
from habitus.memory.rules.editing import existing
from habitus.memory.rules.records import RULES, TENANT, StoredRule, rule_key_in
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.rules import Scope


class Rulebook(NamedTuple):
    scope: Scope
    user_id: str | None = None
    role_id: str | None = None

    @classmethod
    def of(cls, whose: "Whose") -> "Rulebook":
        return whose if isinstance(whose, Rulebook) else cls("user", whose)

    @classmethod
    def shared(cls, role_id: str | None = None) -> "Rulebook":
        """The role's, or with no role the tenant's."""
        return cls("role", role_id=role_id) if role_id else cls("tenant")

    @property
    def owner(self) -> str:
        """Of its rows."""
        return self.user_id or TENANT

    @property
    def fields(self) -> Json:
        """What names it in a rule, or beside an event's `rule_id`."""
        named = {"scope": self.scope, "role_id": self.role_id}
        return {} if self.scope == "user" else {k: v for k, v in named.items() if v}

    def key(self, rule_id: str) -> str:
        return rule_key_in(self.scope, self.role_id, rule_id)

    def holds(self, rule: StoredRule) -> bool:
        return (rule.scope, rule.role_id) == (self.scope, self.role_id)

    def stored_rules(self, reader: Reader) -> list[StoredRule]:
        return list(filter(self.holds, reader.view(self.owner).scan(RULES)))

    def rule_named(self, reader: Reader, rule_id: str) -> tuple[View, StoredRule]:
        """The rule, and the view that has its counts. Raises `Refusal` if there is none."""
        view = reader.view(self.owner)
        return view, existing(view, rule_id, self.scope, self.role_id)

    def place(self, written: Json) -> Json:
        """The rule with this scope. Raises `Refusal` if it names another."""
        scope, role_id = written.get("scope"), written.get("role_id")
        if scope is not None and str(scope).strip().lower() != self.scope:
            raise Refusal("invalid_rule", f"rule.scope: these rules have the scope {self.scope}")
        if self.role_id and role_id not in (None, "") and str(role_id) != self.role_id:
            raise Refusal("invalid_rule", f"rule.role_id: these are the rules of {self.role_id}")
        return written | self.fields


Whose = str | Rulebook  # a user's id stands for that user's rulebook
