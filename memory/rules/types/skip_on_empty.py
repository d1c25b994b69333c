"""What to do when a field is empty."""

from habitus.memory.rules.case import COMPLETED, STARTED, Case, Effect, Notice
from habitus.memory.rules.records import StoredRule
from habitus.memory.rules.types.base import ENDINGS, RuleType, title


class SkipOnEmpty(RuleType):
    NAME = "skip_on_empty"
    READS = (STARTED, COMPLETED)
    ACTIONS = ("continue", *ENDINGS)
    NEEDS = "data_pattern"

    alert: bool = False
    log_warning: bool = False

    def effect(self, rule: StoredRule, case: Case) -> Effect:
        field = rule.trigger["data_pattern"]["field"]
        if rule.action == "continue":
            effect = Effect(waives=field, why=f"continues without {field}")
        else:
            verdict, does = ENDINGS[rule.action]
            effect = Effect(verdict=verdict, why=f"{does}, because of {field}")
        if self.log_warning:
            effect.params = {"log_warning": True}
        if self.alert or rule.action == "stop":
            message = f"At {case.name}, rule {title(rule)} {effect.why}."
            effect.notice = Notice(kind="alert", message=message, severity="medium")
        return effect
