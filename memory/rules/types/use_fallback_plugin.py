"""Hand a failed step to another plugin."""

from habitus.memory.rules.case import FAILED, Case, Effect
from habitus.memory.rules.records import StoredRule
from habitus.memory.rules.types.base import RuleType
from habitus.schemas.envelope import Id


class UseFallbackPlugin(RuleType):
    NAME = "use_fallback_plugin"
    READS = (FAILED,)
    ACTIONS = ("fallback",)

    plugin: Id
    action: Id | None = None
    repeat_writes: bool = False

    def effect(self, rule: StoredRule, case: Case) -> Effect:
        params = self.model_dump(
            include={"plugin", "action", "repeat_writes"}, exclude_defaults=True
        )
        return Effect(verdict="fallback", params=params, why=f"falls back to {self.plugin}")
