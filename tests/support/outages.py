"""Dependencies in trouble, lately enough for their history to show it."""

from datetime import UTC, datetime, timedelta

PROTECT = ("protect", "protect_dependency", {"step_pattern": "*"}, "protect")


def step_of(plugin):
    return {"id": "get", "plugin": plugin, "action": "get"}


def trouble(story, plugin, code="503", *, held=0, minutes_ago=2, **error):
    """Ten users' calls fail, and then `held` more start."""
    story.now = datetime.now(UTC) - timedelta(minutes=minutes_ago)
    story.rule(*PROTECT, scope="tenant")
    for number in range(10):
        story.failed(step_of(plugin), error={"code": code, **error}, user_id=f"u{number}")
    return [story.started(step_of(plugin)) for _ in range(held)]
