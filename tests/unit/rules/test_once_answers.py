"""For how long a `once` answer is kept."""

import pytest

from habitus.memory.kernel.tables import Row
from habitus.memory.rules.opt_outs import NEVER
from habitus.memory.rules.records import OPT_OUTS
from habitus.schemas.partitions import Lane
from tests.support.embedded import Written
from tests.support.file_commands import File
from tests.support.story import Story

KEY = "rule:inbox_list:mails"
POLICY = {"once_answer_days": 100, "promotion_actors": 2, "decay_days": 9999, "page_size": 2}


@pytest.fixture
def story():
    return Story(**POLICY)


def kept(story, user="ada"):
    return story.read(lambda reader: reader.view(user).keys(OPT_OUTS))


def after(story, days):
    story.later(days=days)
    story.tick()


def promote(story, step="inbox.list", field="mails", role_id="clerk", **answer):
    for user in ("bo", "cy"):
        story.answer(story.empty(step, field, user_id=user, role_id=role_id), "continue", **answer)


def test_it_lapses_its_days_after_the_last_such_answer(story):
    story.answer(story.empty(), "once")
    after(story, 99)
    story.answer(story.empty(), "once")
    after(story, 99)
    assert kept(story) == [KEY]
    promote(story, "inbox.search")
    promote(story, "inbox.list", "drafts")
    after(story, 2)
    assert kept(story) == []


@pytest.mark.parametrize(
    ("pattern", "field"),
    [(None, "mails"), ("inbox_*", 'a:"b"'), ("inbox.list", "mails"), ("inbox_*", "m" * 250)],
)
def test_it_stays_while_a_promoted_rule_would_answer_in_its_place(story, pattern, field):
    story.answer(story.empty(field=field), "once")
    for role_id in "abc":  # more than a page
        promote(story, f"other-{role_id}", role_id=role_id)
    promote(story, field=field, step_pattern=pattern)
    for _ in range(3):
        after(story, 101)
    assert story.empty(field=field, user_id="di", role_id="clerk").verdict == "proceed"
    assert story.empty(field=field, role_id="clerk").verdict == "ask"


def test_a_dropped_rule_is_no_once_answer_and_no_such_answer_shortens_it(story):
    change = story.answer(story.empty(), "continue").one("rule-changed")
    story.send("rule-deleted", rule_id=change["rule"]["id"])
    story.answer(story.empty(), "once")
    after(story, 5000)
    assert kept(story) == [KEY]


def earlier_answers(story):
    """Ada has five `once` answers, and Bo has deleted a rule."""
    for step in "abcde":
        story.answer(story.empty(step), "once")
    change = story.answer(story.empty(user_id="bo"), "continue").one("rule-changed")
    story.send("rule-deleted", rule_id=change["rule"]["id"], user_id="bo")


def test_rows_of_an_earlier_release_get_their_days_from_the_next_tick(story, tmp_path):
    earlier_answers(story)
    for simulator in (story.simulator, story._forgetful):
        rows = [
            Row((*bucket, key), Lane("user", 0), b'{"key":"%b"}' % key.encode(), None)
            for bucket, bodies in simulator.rows().items()
            for key in (bodies if bucket[0] == OPT_OUTS.kind else ())
        ]
        simulator.source.store(rows)
        simulator.forget()
    with File(tmp_path / "habitus.db", **POLICY) as file:
        earlier_answers(written := Written(file.writer))
        file.sql("UPDATE state SET due = NULL, body = json_object('key', key) WHERE kind='spared'")
        file.sql("UPDATE lanes SET epoch = 1")
        for days, left in (500, 5), (99, 5), (2, 0):
            after(story, days)
            after(written, days)
            found = file.sql("SELECT owner, due = ? FROM state WHERE kind = 'spared'", NEVER)
            assert sorted(found) == [("ada", False)] * left + [("bo", True)]
            assert (len(kept(story)), kept(story, "bo")) == (left, [KEY])


def test_a_files_own_clock_finds_such_rows(tmp_path):
    with File(tmp_path / "habitus.db", clock_enabled=True) as file:
        row = "default", "spared", "ada", "", KEY, "user/0", None, f'{{"key":"{KEY}"}}'
        file.writer.keep_up()
        file.sql("INSERT INTO state VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *row)
        file.writer.keep_up()
        assert file.sql("SELECT due BETWEEN 1 AND ? FROM state", NEVER - 1) == [(True,)]
