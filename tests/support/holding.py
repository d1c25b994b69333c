"""Starts that the tenant's gate holds, for the tests of the drivers."""

from tests.support.story import Events


def held_by_a_pause(count):
    """A story that ends with `count` protected starts of as many users in the line."""
    story = Events()
    story.rule("safe", "protect_dependency", {}, "protect", scope="tenant")
    story.send("dependency-paused", plugin="crm")
    story.held = [story.started("crm.get", user_id=f"u{n}").id for n in range(count)]
    return story


def released(deployment):
    """The events that were told to go on."""
    commands = deployment.outputs("rule-commands")
    return {one["event_id"] for one in commands if one["verdict"] == "proceed"}
