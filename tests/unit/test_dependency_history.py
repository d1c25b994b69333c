"""A dependency's history, from the rows that the gate leaves, and the console's charts of it."""

import pytest

from habitus.api.console import timelines
from habitus.memory.fleet import queries
from habitus.schemas.times import parse_time
from habitus.testing.outage import PLUGIN, Protected, World, play
from tests.support.outages import step_of, trouble
from tests.support.story import Story


def report(story, minutes, plugin="crm"):
    now = parse_time(story.now.isoformat())
    return story.read(lambda reader: queries.report_on(reader, plugin, now, minutes))


@pytest.fixture
def paused():
    story = Story()
    story.send("dependency-paused", plugin="crm")
    story.started("crm.get")
    story.started("crm.get")
    return story


def test_quiet_minutes_stand_as_the_last_one_that_was_not(paused):
    paused.later(minutes=10)
    paused.send("dependency-resumed", plugin="crm")
    paused.later(minutes=1)
    quiet, after = [("paused", 2, 2)], [("healthy", 0, 2), ("healthy", 0, 0)]
    for minutes, expected in ((60, quiet * 10 + after), (5, quiet * 3 + after)):
        history = report(paused, minutes).history
        assert [(span.state, span.held, span.most_held) for span in history] == expected


def test_a_pause_that_has_outlived_its_rows_still_has_a_history(paused):
    paused.later(days=2)
    paused.tick()
    (span,) = queries.by_state(report(paused, 60).history)
    assert (span.state, span.minutes, span.held, span.error_rate) == ("paused", 60, 2, None)


def test_the_error_rate_and_a_retry_after_pass_with_time():
    story = Story()
    trouble(story, "crm", retry_after_ms=120_000)
    now = report(story, 1).dependency
    assert (now.state, now.error_rate, now.for_one_user) == ("down", 1, False)
    assert now.next_probe_at == now.retry_after > now.since
    story.later(minutes=6)
    later = report(story, 1).dependency
    assert (later.state, later.calls, later.error_rate, later.retry_after) == (
        "down",
        0,
        None,
        None,
    )


def test_an_outage_of_one_user_says_so_and_names_nobody():
    story = Story()
    trouble(story, "erp")
    for _ in range(10):
        story.failed(step_of("crm"), "503")
    assert report(story, 1).dependency.for_one_user is True


def test_the_history_of_an_outage_adds_up_to_what_the_vendor_saw_and_fits_its_charts():
    world, origin = World(minutes=8, rate=0.3, limit=5), parse_time("2026-03-02T23:50:00Z")
    habitus = Protected(world, origin)
    outcome = play(world, habitus)
    habitus.tick(world.ends_at + 60)
    for hours in (1, 23):  # a column for each minute, and for several
        now = origin + hours * 3_600_000
        history = habitus.simulator.read(
            "default", lambda reader, now=now: queries.report_on(reader, PLUGIN, now, 1440).history
        )
        whole, statuses = queries.joined(history), [status for _, status in outcome.calls]
        seen = len(statuses), statuses.count(503), statuses.count(429)
        assert (whole.calls, whole.errors, whole.throttled) == seen
        drawn = timelines.draw(history)
        assert [block.kind for block in drawn.states][:3] == ["healthy", "down", "throttled"]
        assert sum(block.width for block in drawn.states) == pytest.approx(100)
        assert drawn.held.peak == str(whole.most_held) and drawn.labels[0][0] == "00:00"
        for plot in (drawn.errors, drawn.pace, drawn.held):
            assert plot.blocks
            assert all(b.y >= 0 and 0 <= b.x < b.x + b.width < 100.01 for b in plot.blocks)
