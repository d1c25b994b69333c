"""A condition on a `bound_by` number as an insight: a guard, and what it would have done."""

from urllib.parse import quote

from habitus.memory.guidance.records import Condition, When
from habitus.memory.guidance.wording import phrase, show_when
from habitus.memory.kernel.tables import compound
from habitus.memory.rules.insights.offers import Insight
from habitus.memory.rules.triggers import escape
from habitus.memory.rules.types import RequireApproval
from habitus.memory.values import memory_key
from habitus.schemas.rules import GUARD

_FIRST = 2**31 - 1  # a tenant's `auto_approval` of a higher priority would get past the guard


def insight_id(workflow: str, condition: Condition) -> str:
    """What a terminal would not show is written out, so that the id can be copied from a list."""
    whole = compound(workflow, condition.then.step or "", condition.when.field)
    return memory_key(GUARD + "".join(c if c.isprintable() else quote(c) for c in whole))


def guard_insight(
    identity: str, agent_id: str | None, step: str, when: When, counts: dict[str, int]
) -> Insight:
    others = counts["approvals"] - counts["matched"]
    where = f"In {agent_id}" if agent_id else "In every workflow"
    lacking = f" It would also have asked about {counts['undecided']:,} with no such number."
    return Insight(
        id=identity,
        insight_type="risk",
        title=f"Have a person look at {step} when {phrase(when)}",
        description=f"{where}, this guard would show {when.field} to whoever decides, and let no "
        f"rule or remembered answer approve these. Backtest: of the latest {counts['approvals']:,} "
        f"approval steps it would have asked about {counts['matched']:,}, and people rejected "
        f"{counts['matched_rejected']:,} of those. They rejected {counts['missed_rejected']:,} of "
        f"the other {others:,}.{lacking if counts['undecided'] else ''}",
        rule={
            "scope": "tenant",
            "enforced": True,
            "priority": _FIRST,
            "rule_type": RequireApproval.NAME,
            "agent_id": agent_id,
            "trigger_condition": {"step_pattern": escape(step), "data_pattern": show_when(when)},
            "action": {"type": "ask", "params": {"show": [when.field]}},
        },
        metrics={
            "rate": round(counts["matched_rejected"] / max(1, counts["matched"]), 3),
            "other_rate": round(counts["missed_rejected"] / max(1, others), 3),
            "backtest": counts,
        },
    )
