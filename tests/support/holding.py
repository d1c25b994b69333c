"""Starts that the tenant's gate holds, for the tests of the drivers."""

from tests.support.story import Events, Story

LIMITED = {"step_pattern": "bank_*"}


def held_by_a_pause(count):
    """A story that ends with `count` protected starts of as many users in the line."""
    story = Events()
    story.rule("safe", "protect_dependency", {}, "protect", scope="tenant")
    story.send("dependency-paused", plugin="crm")
    story.held = [story.started("crm.get", user_id=f"u{n}").id for n in range(count)]
    return story


def at_the_gate():
    """A story that leaves starts behind a pause and a shared limit, and sums that are unsent.

    Its `release` are the events that let all of its `held` go on.
    """
    story, users = Events(), [f"u{number}" for number in range(8)]
    story.rule("safe", "protect_dependency", {"step_pattern": "mail_*"}, "protect", scope="tenant")
    story.rule("one", "parallel_limit", LIMITED, "limit", {"max_parallel": 1}, scope="tenant")
    story.send("dependency-paused", plugin="crm")
    story.started("bank.pay", uow_id="first")
    story.held = [
        story.started(step, user_id=user).id for step in ("crm.get", "bank.pay") for user in users
    ]
    story.completed("mail.send")
    story.before = [*story.events]
    story.send("dependency-resumed", plugin="crm")
    story.send("rule-deleted", rule_id="one", scope="tenant")
    story.release = story.events[len(story.before) :]
    return story


def a_teams_day(**policy):
    """Shared rules, a limit, a rate, an outage with its probes and 429s after it, and a pause."""
    story, users = Story(**policy), ["ada", "bo", "cy", "di"]
    story.tenant, running = "team", {}

    def note(caused):
        """Every start that is told to go on is `running`."""
        for command in caused.of("rule-command", verdict="proceed"):
            start = next(event for event in story.events if event["id"] == command["event_id"])
            running.update({start["id"]: start} if start["type"] == "step-started" else {})

    def start(step, count, **fields):
        for number in range(count):
            note(story.started(step, user_id=users[number % len(users)], **fields))

    def end_all(code=None):
        for one in [running.pop(key) for key in list(running)]:
            about = {"user_id": one["user_id"], "uow_id": one["uow_id"]}
            step = one["step"]
            note(story.failed(step, code, **about) if code else story.completed(step, **about))

    def wait(seconds):
        story.later(seconds=seconds)
        note(story.tick())

    tenant, role = {"scope": "tenant", "enforced": True}, {"scope": "role", "role_id": "clerk"}
    story.rule("safe", "protect_dependency", {"step_pattern": "crm_*"}, "protect", **tenant)
    story.rule("two", "parallel_limit", LIMITED, "limit", {"max_parallel": 2}, **tenant)
    rate = {"calls": 1, "per_seconds": 5}
    story.rule("slow", "rate_limit", {"step_pattern": "*_pay"}, "throttle", rate, **tenant)
    story.rule("spare", "conditional_skip", {"step_pattern": "fax_*"}, "skip", **role)
    start("fax.send", 2, role_id="clerk")
    start("bank.pay", 5)
    while running:
        end_all()
    start("crm.get", 12)
    end_all("503")
    start("crm.get", 14)
    for code in ("503", "503", None, "429", None, None, None, None):
        wait(31)
        end_all(code)
    story.send("dependency-paused", plugin="mail")
    start("mail.send", 12)
    note(story.send("dependency-resumed", plugin="mail"))
    end_all()
    wait(120)
    start("bank.pay", 4)
    return story


def released(deployment):
    """The events that were told to go on."""
    commands = deployment.outputs("rule-commands")
    return {one["event_id"] for one in commands if one["verdict"] == "proceed"}
