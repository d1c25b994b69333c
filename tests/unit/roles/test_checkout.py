import pytest

from habitus.memory.roles import queries
from habitus.memory.roles.scratch import SCRATCH, NotYours, open_to
from habitus.schemas.errors import Refusal
from tests.support.memory_story import TEAM, MemoryStory


def test_the_playbook_overrides_the_blueprint_key_by_key(story):
    for actor in TEAM:
        story.teach(actor, tax="Y", terms=30)
    story.teach("fay", tax="Z")
    assert story.view("ada", actor_id="fay") == {
        "terms": {"value": 30, "context_type": "GLOBAL", "confidence_score": 5 / 6},
        "tax": {"value": "Z", "context_type": "ACTOR", "confidence_score": 0.5},
    }


def test_a_toxic_override_uncovers_the_blueprint(story):
    for actor in TEAM:
        story.teach(actor, tax="Y")
    story.teach("fay", tax="Z")
    story.spoil("fay", "tax")
    assert story.sees("fay") == {"tax": "Y"}


def test_an_actor_named_global_is_not_the_blueprint(story):
    story.teach("GLOBAL", tip=1)
    assert story.sees("newcomer") == {}


def test_fifty_entries_are_shown_unless_a_limit_is_given(story):
    story.teach("ada", **{f"tip{number}": 1 for number in range(60)})
    sizes = [len(story.view("ada", limit=limit)) for limit in (None, 0, 3, 2**63)]
    assert sizes == [50, 0, 3, 60]


def test_the_order_follows_confidence_as_it_changes():
    story = MemoryStory(page_size=2)
    story.teach("ada", a=1, b=1, c=1, d=1)
    assert list(story.view("ada")) == ["a", "b", "c", "d"]
    story.teach("ada", d=1)
    story.work("ada", status="FAILED", used_memory=["a"])
    assert list(story.view("ada")) == ["d", "b", "c", "a"]
    story.spoil("ada", "d", "b")
    assert list(story.view("ada", limit=1)) == ["c"]


def test_reading_a_roles_memory_shows_what_checkout_would(story):
    story.teach("ada", a=1, b=2)
    assert story.read(lambda reader: queries.memory(reader, "buyer", "ada")) == story.view("ada")


class TestScratchNotes:
    @pytest.fixture
    def story(self):
        story = MemoryStory(max_scratch_bytes=40)
        story.check_out("ada", uow_id="u", actor_id="bot")
        self.write(story, "bot", total=7)
        return story

    def write(self, story, actor, uow_id="u", **notes):
        return story.send(
            "scratch-written", uow_id=uow_id, actor_id=actor, notes=notes, refusable=True
        )

    def read(self, story, actor):
        return story.read(lambda reader: open_to(reader.view("ada"), "u", actor).notes)

    def test_notes_are_merged_and_a_null_removes_one(self, story):
        self.write(story, "bot", vendor="X", draft=0)
        self.write(story, "bot", total=None)
        assert self.read(story, "bot") == {"vendor": "X", "draft": 0}

    @pytest.mark.parametrize("actor", ["ben", "ada"])
    def test_nobody_else_reads_or_writes_them_not_even_the_uows_user(self, story, actor):
        assert "another actor" in self.write(story, actor, total=8).refusal["detail"]
        with pytest.raises(NotYours):
            self.read(story, actor)
        assert self.read(story, "bot") == {"total": 7}

    def test_they_pass_to_the_next_actor_who_checks_the_uow_out(self, story):
        story.check_out("ada", uow_id="u", actor_id="ben")
        assert self.read(story, "ben") == {"total": 7}
        assert self.write(story, "bot", total=8).refusal

    def test_a_uow_that_nobody_checked_out_has_none(self, story):
        story.started("read", uow_id="v")
        assert self.write(story, "ada", uow_id="v", total=1).refusal["reason"] == "not_found"

    def test_they_are_bounded_in_all(self, story):
        assert not self.write(story, "bot", a="x" * 15)
        assert self.write(story, "bot", b="x" * 15).refusal["reason"] == "too_large"
        assert list(self.read(story, "bot")) == ["total", "a"]

    def test_the_end_archives_them_and_no_checkout_opens_them_again(self, story):
        assert not story.end("u").of("memory-changed")
        story.check_out("ada", uow_id="u", actor_id="bot")
        assert self.write(story, "bot", total=8).refusal["reason"] == "not_found"
        with pytest.raises(Refusal, match="archived"):
            self.read(story, "bot")
        assert story.read(lambda reader: reader.view("ada").get(SCRATCH, "u").notes) == {"total": 7}

    def test_writing_keeps_the_uow_alive_and_silence_ends_it(self, story):
        story.days_pass(20)
        self.write(story, "bot", total=8)
        story.days_pass(20)
        assert self.read(story, "bot") == {"total": 8}
        story.days_pass(10)
        assert self.write(story, "bot", total=9).refusal["reason"] == "not_found"

    def test_they_are_forgotten_with_the_uow(self, story):
        story.end("u")
        story.days_pass(90)
        assert "scratch" in story.tables()
        story.days_pass(1)
        assert "scratch" not in story.tables()
