"""Shared rules belong to the tenant's lane. Every user lane has a copy to decide by."""

from msgspec.structs import replace

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.messages import Message
from habitus.memory.rules import impact, shared_counts
from habitus.memory.rules.index import own_rules
from habitus.memory.rules.lifecycle import SharedRuleRevised
from habitus.memory.rules.records import SHARED_RULES, StoredRule
from habitus.memory.rules.shared_counts import RulesCounted
from habitus.memory.rules.stats import edit_counts


class SharedRuleSet(Message):
    """`rule` is None for one that was deleted."""

    key: str
    rule: StoredRule | None


def broadcast(ctx: HandlerContext, changed: SharedRuleRevised) -> None:
    copy = changed.after and replace(changed.after, due=None)  # it is the tenant that expires it
    ctx.broadcast(SharedRuleSet(key=changed.rule.key, rule=copy))


def keep_copy(ctx: HandlerContext, message: SharedRuleSet) -> None:
    if message.rule is None:
        ctx.delete(SHARED_RULES, message.key)
    else:
        ctx.put(SHARED_RULES, message.rule, message.key)


def add_counts(ctx: HandlerContext, message: RulesCounted) -> None:
    for key, more in message.by_rule.items():
        if rule := own_rules(ctx).get(key):
            shared_counts.add(counts := edit_counts(ctx, key), more)
            if more.settled and rule.stored.status == "active":
                impact.review(ctx, rule, counts)
