"""The last known shared rules. They are the same for every user, so any user's copy tells them."""

from msgspec.structs import replace

from habitus.memory.rules.copies import RuleCopy
from habitus.memory.rules.records import StoredRule

_MOST_ROLES = 4096


class SharedRules:
    """Those of `copy`, and of the roles that only an `earlier` one had. Any thread may read it."""

    def __init__(self, copy: RuleCopy, earlier: "SharedRules | None") -> None:
        self._bare = replace(copy, version=0, rules=[], role_rules={}, opt_outs=[])
        self._by_role: dict[str, list[StoredRule]] = earlier._by_role if earlier else {}
        self._copies: dict[str | None, RuleCopy] = {}
        for role_id in copy.role_rules:
            self._by_role[role_id] = [r for r in copy.shared_rules if r.role_id == role_id]
        if len(self._by_role) > _MOST_ROLES:
            self._by_role = {role: rules for role, rules in self._by_role.items() if rules}

    def knows(self, role_id: str | None) -> bool:
        return role_id is None or role_id in self._by_role

    def for_role(self, role_id: str | None) -> RuleCopy:
        """As the copy of a user who has no rules of their own."""
        of_role = self._by_role.get(role_id or "", [])
        key = role_id if of_role else None
        if (copy := self._copies.get(key)) is None:
            of_tenant = [rule for rule in self._bare.shared_rules if rule.role_id is None]
            copy = self._copies[key] = replace(self._bare, shared_rules=of_tenant + of_role)
        return copy
