"""The counts of shared rules, on their way to the tenant.

A lane adds to a sum, and sends it once the events that were waiting behind the first have been
handled. So the busier the lane is, the fewer messages an event costs.
"""

import msgspec

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.messages import Message
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.rules.records import TENANT
from habitus.memory.rules.stats import DAYS_KEPT, Day, RuleCounts
from habitus.schemas.times import SECOND

_PATIENCE = 300 * SECOND
_ADDED = (
    *("applied", "successes", "failures"),
    *("errors_prevented", "questions_spared", "runs_avoided"),
)


class UnsentCounts(Record):
    """It is due only if its message was lost, as by a restore."""

    by_rule: dict[str, RuleCounts] = msgspec.field(default_factory=dict)


UNSENT_COUNTS = Table("unsent_counts", UnsentCounts, per_lane=True)


class CountsDue(Message):
    pass


class RulesCounted(Message):
    by_rule: dict[str, RuleCounts]


def unsent_counts(ctx: HandlerContext, key: str) -> RuleCounts:
    if (unsent := ctx.edit(UNSENT_COUNTS)) is None:
        unsent = ctx.put(UNSENT_COUNTS, UnsentCounts(due=ctx.stamp + _PATIENCE))
        ctx.child(UNSENT_COUNTS.kind, owner=TENANT).resume(CountsDue())
    return unsent.by_rule.setdefault(key, RuleCounts())


def send(ctx: HandlerContext, _: CountsDue | UnsentCounts) -> None:
    if unsent := ctx.edit(UNSENT_COUNTS):
        ctx.drop(UNSENT_COUNTS)
        for counts in unsent.by_rule.values():
            counts.last_applied_uow = None  # it is one user's, and all of them can read the rule
        ctx.send_to_role(TENANT, RulesCounted(by_rule=unsent.by_rule))


def add(total: RuleCounts, more: RuleCounts) -> None:
    for name in _ADDED:
        setattr(total, name, getattr(total, name) + getattr(more, name))
    if more.last_applied_at is not None:
        total.first_applied_at = total.first_applied_at or more.first_applied_at
        total.last_applied_at = max(total.last_applied_at or 0, more.last_applied_at)
    for metric, amount in more.saved.items():
        total.saved[metric] = total.saved.get(metric, 0) + amount
    for number, day in more.days.items():
        summed = total.days.setdefault(number, Day())
        summed.applications += day.applications
        if day.cost_usd is not None:
            summed.cost_usd = (summed.cost_usd or 0) + day.cost_usd
    for number in sorted(total.days)[:-DAYS_KEPT]:
        del total.days[number]
