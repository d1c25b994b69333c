import pytest

from tests.support.rules import NO_MAILS, on_step, where


def fires(story, trigger, step="a", **event):
    story.rule("r", "conditional_skip", trigger, "skip")
    return story.started(step, **event).verdict == "skip"


@pytest.mark.parametrize(
    ("pattern", "step", "expected"),
    [
        ("crm_get", "crm.get", True),
        ("crm", "crm.get", False),
        ("get", "crm.get", False),
        ("CRM_get", "crm.get", False),
        ("s1", {"id": "s1", "plugin": "crm", "action": "get"}, True),
        ("crm_*", {"id": "s1", "plugin": "crm"}, False),
        ("*_get", "crm.get", True),
        ("c?m_*t", "crm.get", True),
        ("a?", "a", False),
        ("a?", "aé", True),
        ("ab*ba", "aba", False),
        ("a*b*", "a\nb\n", True),
        ("[ab]", "a", False),
        ("[a]+(?)", "[a]+(x)", True),
        (r"a\*", "ab", False),
        (r"a\*", "a*", True),
    ],
)
def test_a_glob_covers_the_whole_name_or_the_whole_id(story, pattern, step, expected):
    assert fires(story, on_step(pattern), step) is expected


@pytest.mark.parametrize(
    ("test", "holds_for", "fails_for"),
    [
        (["empty"], [None, "", [], {}], [0, False, " ", [None]]),
        (["not_empty"], [0, False, "x"], [None, []]),
        (["exists"], [None, 0], []),
        (["==", 1], [1, 1.0], [True, "1", 2]),
        (["!=", 1], [True, None, 2], [1.0]),
        (["<", 50], [49.9, "49.99", "-3"], [50, True, None, "", "1e1", "4 9", "nan", [1], "٤"]),
        (["<=", 0.1], ["0.1", 0.1], ["0.100000000000000001"]),
        ([">", 0], [0.01], [0, True]),
        ([">=", "5"], [5], [4]),
        (["in", ["a", 1]], ["a", 1], [True, "ab", ["a"]]),
        (["contains", "b"], ["abc", ["b"]], [["abc"], 5, None]),
    ],
)
def test_each_operator(story, test, holds_for, fails_for):
    trigger = {"data_pattern": where("x.y", *test)}
    for value in holds_for:
        assert fires(story, trigger, data={"x": {"y": value}}), value
    for value in fails_for:
        assert not fires(story, trigger, data={"x": {"y": value}}), value
    for absent in (None, {}, {"x": 1}, {"x": {}}, "text"):
        assert not fires(story, trigger, data=absent)


def test_an_absent_field_is_empty_only_if_the_event_expects_it(story):
    assert not fires(story, {"data_pattern": NO_MAILS}, data={}, expects=["other"])
    assert fires(story, {"data_pattern": NO_MAILS}, data={}, expects=["mails"])


def test_a_path_may_index_a_list(story):
    assert fires(story, {"data_pattern": where("rows.1", "==", "b")}, data={"rows": ["a", "b"]})


@pytest.mark.parametrize(
    ("pattern", "code", "message", "expected"),
    [
        (r"5\d\d", "502", None, True),
        (r"5\d\d", "5021", None, False),
        ("etimedout", "ETIMEDOUT", None, True),
        ("timed out", "E1", "The call Timed Out.", True),
        ("time", None, "timeout", False),
        ("out", None, "timeout", False),
        ("429", None, "HTTP 429: slow down", True),
        ("429", None, "order 14290", False),
        ("429", "400", "row 429 is bad", False),
        ("429|busy", "400", "row 429 is busy", True),
        ("429|429 too many", "E1", "429 Too Many", True),
        ("x*", None, "a b", False),
    ],
)
def test_an_error_pattern_takes_the_whole_code_or_whole_words(
    story, pattern, code, message, expected
):
    story.rule("r", "auto_retry", {"error_pattern": pattern}, "retry")
    failure = story.failed("a", error={"code": code, "message": message})
    assert (failure.verdict == "retry") is expected


def test_a_pattern_that_would_backtrack_for_ever_is_answered(story):
    story.rule("r", "auto_retry", {"error_pattern": "(a+)+$"}, "retry")
    assert story.failed("a", error={"message": "a" * 100_000 + "!"}).verdict == "fail"
    assert story.failed("a", error={"message": "a" * 100_000}).verdict == "retry"


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        ("2026-03-06T20:59:59Z", False),
        ("2026-03-06T21:00:00Z", True),  # Friday, 22:00 in Berlin
        ("2026-03-06T23:30:00Z", False),  # there it is already Saturday
        ("2026-03-05T23:30:00Z", True),
        ("2026-03-06T05:00:00Z", False),
        ("2026-07-03T20:00:00Z", True),  # summer time
    ],
)
def test_hours_run_past_midnight_and_days_are_local(story, time, expected):
    nights = {"days": ["Fri"], "hours": {"start": 22, "end": 6}, "timezone": "Europe/Berlin"}
    assert fires(story, {"time_condition": nights}, time=time) is expected


def test_hours_are_in_utc_by_default(story):
    trigger = {"time_condition": {"hours": {"start": 9, "end": 10}}}
    assert fires(story, trigger, time="2026-03-02T11:30:00+02:00")
    assert not fires(story, trigger, time="2026-03-02T09:30:00+02:00")


def test_every_label_must_be_equal(story):
    trigger = {"context_condition": {"team": "ops", "tier": 2}}
    assert fires(story, trigger, context={"team": "ops", "tier": 2, "site": "x"})
    assert not fires(story, trigger, context={"team": "ops", "tier": 3})
    assert not fires(story, trigger, context={"team": "ops"})


def test_all_parts_must_hold(story):
    trigger = on_step("a", data_pattern=NO_MAILS, context_condition={"team": "ops"})
    event = {"data": {"mails": []}, "context": {"team": "ops"}}
    assert fires(story, trigger, **event)
    assert not fires(story, trigger, "b", **event)
    assert not fires(story, trigger, **event | {"data": None})
    assert not fires(story, trigger, **event | {"context": None})
