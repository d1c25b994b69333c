"""A history in which people reject large amounts, from which a guard is proposed."""

from tests.support.rules import on_step

AMOUNTS = (300, 2_000, 12_000, 4_500, 9_000, 30_000, 700, 10_000, 10_500, 6_000)


def ask(story, amount, step="approve", field="amount", **fields):
    marked = {"id": step, "type": "human_approval", "bound_by": field}
    return story.started(marked, **{"agent_id": "billing", "data": {field: amount}} | fields)


def claims(story, count=60, limit=10_000, ending=(), **fields):
    """Each is asked, answered and ended. Returns the insights that the next tick tells of."""
    for number in range(count):
        user, amount = f"user{number % 3}", AMOUNTS[number % len(AMOUNTS)] + number // 10
        asked = ask(story, amount - 50, user_id=user, **fields)
        story.answer(asked, "reject" if amount - 50 > limit else "approve")
        story.end(asked.event["uow_id"], user_id=user, **dict(ending))
    return [one["insight"] for one in story.tick().of("notification", kind="insight")]


def approve_all(story, **fields):
    story.rule("yes", "auto_approval", on_step("*"), "auto_approve", **fields)
