import pytest

from habitus.memory.roles import queries
from tests.support.memory_story import TEAM, MemoryStory, holders, keys

RULE = "rule:inbox_list:mails"


def restore(story, key, actor=None, **fields):
    return story.admin("memory-restored", key, actor_id=actor, **fields)


def test_an_entry_is_archived_by_the_first_tick_more_than_ninety_days_on(story):
    story.teach("ada", tip=1)
    assert not story.days_pass(90)
    assert not story.started("read", time="2099-01-01T00:00:00Z").of("memory-changed")
    assert keys(story.tick().changes("archived")) == ["tip"]
    assert story.sees("ada") == {}
    assert [(old.key, old.archived_at[:10]) for old in story.listed("archive")] == [
        ("tip", "2026-05-31")
    ]


def test_a_sweep_of_many_pages_archives_each_entry_once():
    story = MemoryStory(page_size=2)
    for actor in TEAM:
        story.teach(actor, tip=1)
    assert holders(story.days_pass(91).changes("archived")) == ["GLOBAL", *TEAM]


@pytest.mark.parametrize(
    ("access", "kept"),
    [
        (lambda story: story.teach("ada", tip=1), ["GLOBAL", "ada"]),
        (lambda story: story.check_out("ada"), ["ada"]),
        (lambda story: story.check_out("newcomer"), ["GLOBAL"]),
        (lambda story: story.check_out("ada", limit=0), []),
        (lambda story: story.work("ada", status="CANCELLED", used_memory=["tip"]), ["ada"]),
        (lambda story: story.work("newcomer", used_memory=["tip"]), ["GLOBAL"]),
    ],
    ids=["taught", "shown", "shown to a newcomer", "not shown", "used", "used by a newcomer"],
)
def test_an_access_keeps_an_entry_for_ninety_days_more(story, access, kept):
    for actor in TEAM:
        story.teach(actor, tip=1)
    story.later(days=60)
    access(story)
    story.days_pass(89)
    assert [entry.context_id for entry in story.listed("entries")] == kept
    assert holders(story.days_pass(2).changes("archived")) == kept


def test_an_applied_rule_stays_while_its_teachers_entries_decay(story):
    for user in TEAM:
        story.teach_rule(user)
    story.later(days=60)
    story.verdict_for("newcomer")
    assert holders(story.days_pass(60).changes("archived")) == TEAM
    assert story.verdict_for("newcomer") == "proceed"


def test_a_decayed_rule_leaves_the_role_but_not_its_user_and_can_be_restored(story):
    for user in TEAM:
        story.teach_rule(user)
    story.days_pass(91)
    assert (story.verdict_for("ada"), story.verdict_for("fay")) == ("proceed", "ask")
    restore(story, RULE)
    assert story.verdict_for("gus") == "proceed"


def test_a_toxic_entry_does_not_decay_and_its_release_is_a_fresh_start():
    story = MemoryStory(purge_days=200)
    story.teach("ada", tip=1)
    story.spoil("ada", "tip")
    assert not story.days_pass(100)
    story.release("tip")
    assert not story.days_pass(89)
    assert story.days_pass(2).changes("archived")


def test_an_old_log_is_not_archived_on_arrival(story):
    story.tick()
    story.work("ada", "read", "pay", time="2011-01-01T00:00:00Z")
    assert not story.days_pass(89).of("memory-changed")


def test_a_restored_entry_has_its_counts_and_ninety_days(story):
    story.teach("ada", tip=1)
    story.teach("ada", tip=1)
    story.days_pass(91)
    change = restore(story, "tip", "ada").one("memory-changed", change="restored")
    assert (change["value"], change["confidence_score"]) == (1, 2 / 3)
    assert story.listed("archive") == []
    assert not story.days_pass(89)
    assert [story.teach(a, tip=1).changes("promoted") != [] for a in TEAM[1:]][-2:] == [False, True]


def test_a_restored_entry_keeps_its_lineage(story):
    story.teach("ada", root=1)
    story.teach("ada", used=["root"], tip=1)
    story.days_pass(91)
    story.teach("ada", root=1)
    story.spoil("ada", "root")
    assert '"root"' in restore(story, "tip", "ada", refusable=True).refusal["detail"]
    story.release("root")
    restore(story, "tip", "ada")
    assert keys(story.spoil("ada", "root").changes("quarantined")) == ["root", "tip"]


def test_a_restore_never_overwrites_what_was_learned_since(story):
    story.teach("ada", tip=1)
    story.days_pass(91)
    story.teach("ada", tip=2)
    assert restore(story, "tip", "ada", refusable=True).refusal["reason"] == "invalid_event"
    assert restore(story, "tip", refusable=True).refusal["reason"] == "not_found"
    assert story.sees("ada") == {"tip": 2}


def test_the_archive_is_no_way_around_a_quarantine_or_a_purge(story):
    story.teach("ada", tip=1)
    story.days_pass(91)
    story.flag(story.teach("ben", tip=1))
    assert "quarantine" in restore(story, "tip", "ada", refusable=True).refusal["detail"]
    story.days_pass(30)
    assert story.listed("archive") == []


def test_deleting_a_rule_takes_its_entry_out_of_the_archive(story):
    rule = story.teach_rule("ada").one("rule-changed")["rule"]
    story.days_pass(91)
    story.send("rule-deleted", rule_id=rule["id"])
    assert story.listed("archive") == []


def test_the_archive_keeps_an_entry_for_a_year(story):
    story.teach("ada", tip=1)
    story.days_pass(91)
    story.days_pass(364)
    assert len(story.listed("archive")) == 1
    story.days_pass(1)
    assert story.listed("archive") == []


def test_listings_filter_and_page(story):
    story.teach("ben", old=1)
    story.days_pass(91)
    for actor in TEAM:
        story.teach(actor, common=1)
    story.teach("ada", rare=1, shared=1)
    story.teach("ben", shared=1)

    def listed(listing, **options):
        return [item.key for item in story.listed(listing, **options)]

    assert listed("entries", blueprint=True) == ["common"]
    assert listed("entries", actor_id="ada", limit=1, offset=1) == ["rare"]
    assert listed("patterns") == ["common", "shared", "rare"]
    assert listed("patterns", status="learning", offset=1) == ["rare"]
    assert (listed("archive", actor_id="ben"), listed("archive", actor_id="ada")) == (["old"], [])
    assert story.read(lambda reader: queries.roles(reader, limit=9)) == [
        queries.Role("buyer", 8, 1, 3, 1)
    ]
