"""What one kind of rule would have spared, and what that rests on."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from habitus.memory.rules.triggers import escape
from habitus.memory.rules.validate import parse_rule
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.ids import derive

Figures = dict[str, float]
"""By name. One that the log does not tell is left out, and is not zero."""


@dataclass(frozen=True)
class Saving:
    """Of one dependency or step. It has no `rule` if none with that name in it can be saved."""

    name: str
    figures: Figures
    rule: Json | None


@dataclass(frozen=True)
class Estimate:
    """With no `savings`, `why_none` says why. `not_counted` has numbers of steps, by reason."""

    can_tell: bool = True
    why_none: str | None = None
    total: Figures = field(default_factory=dict)
    savings: list[Saving] = field(default_factory=list)
    not_counted: dict[str, int] = field(default_factory=dict)
    assumptions: list[str] = field(default_factory=list)

    def as_json(self) -> Json:
        return vars(self) | {
            "savings": [{"name": one.name, **one.figures, "rule": one.rule} for one in self.savings]
        }


def cannot_tell(why: str) -> Estimate:
    return Estimate(can_tell=False, why_none=why)


def most_first(savings: Iterable[Saving]) -> list[Saving]:
    ranks = "runs", "steps", "tokens", "calls"
    return sorted(savings, key=lambda one: ([-one.figures.get(k, 0) for k in ranks], one.name))


def rule_for(name: str, is_plugin: bool, rule_type: str, action: Json, **trigger: str) -> Json:
    is_plain = name.isascii() and name.isprintable() and " " not in name and len(name) <= 60
    return {
        "id": f"{action['type']}-{name if is_plain else derive(name)[:12]}",
        "scope": "tenant",
        "rule_type": rule_type,
        "trigger_condition": {"step_pattern": escape(name) + "_*" * is_plugin, **trigger},
        "action": action,
    }


def if_valid(rule: Json) -> Json | None:
    """A name may be too long, or look like private data."""
    try:
        parse_rule(rule, "")
    except Refusal:
        return None
    return rule
