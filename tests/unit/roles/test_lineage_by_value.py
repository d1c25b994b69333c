"""A pattern is derived from the value that its teachers were shown."""

from random import Random

import pytest

from habitus.memory.roles.lineage import MOST_VALUES
from habitus.memory.roles.queries import explain
from habitus.memory.roles.records import CHECKOUTS
from habitus.memory.values import digest
from habitus.schemas.policy import Policy
from tests.support.lanes import Lanes
from tests.support.memory_story import TEAM, MemoryEvents, keys, notes
from tests.support.story import Caused, Events


@pytest.fixture(params=["buyer", "auditor"], ids=["in one role", "across roles"])
def home(request):
    """The role of what is learned from the buyer's vendor."""
    return request.param


def terms_in(home):
    return [{"key": "terms", "value": 30, "role_id": home}]


def learn_terms(story, home, actor, vendor):
    story.teach(actor, vendor=vendor)
    return story.work(actor, used_memory=["vendor"], insights=terms_in(home))


def finish(story, home, uow_id="slow", **fields):
    return story.end(uow_id, used_memory=["vendor"], insights=terms_in(home), **fields)


def changed(caused, change):
    return {(output["key"], output["value"]) for output in caused.changes(change)}


def quarantine(story, vendor=None):
    """What goes with it. Explain must have said the same."""
    which = vendor and digest(vendor)
    told = story.read(lambda reader: explain(reader, "buyer", "vendor", which))
    taken = changed(story.admin("memory-quarantined", "vendor", digest=which), "quarantined")
    assert {(entry.key, entry.value) for entry in told.quarantine_would_take.entries} == taken
    return sorted({key for key, _ in taken} - {"vendor"})


def release(story, vendor=None):
    return changed(story.release("vendor", digest=vendor and digest(vendor)), "released")


def test_a_stray_value_takes_only_what_came_from_itself(story, home):
    for actor in TEAM:
        learn_terms(story, home, actor, "good")
    story.teach("flo", vendor="fake")
    story.teach("flo", used=["vendor"], account="offshore")
    assert keys(story.spoil("flo", "vendor").changes("quarantined")) == ["account", "vendor"]
    assert story.sees("newcomer", role_id=home)["terms"] == 30
    assert quarantine(story, "good") == ["terms"]


def test_a_chain_follows_the_values_at_each_link(story):
    for actor, name in [("ada", "good"), ("flo", "fake")]:
        story.teach(actor, vendor=name)
        story.teach(actor, used=["vendor"], account=name)
        story.teach(actor, used=["account"], **{f"{name} route": 1})
    assert quarantine(story, "fake") == ["account", "fake route"]
    assert story.sees("ada") == {"vendor": "good", "account": "good", "good route": 1}


class TestTeachersWhoWereShownDifferentValues:
    @pytest.fixture(autouse=True)
    def taught(self, story, home):
        learn_terms(story, home, "ada", "one")
        learn_terms(story, home, "ben", "two")

    def test_the_pattern_falls_with_the_last_and_returns_with_the_first(self, story):
        assert quarantine(story, "one") == []
        assert quarantine(story, "two") == ["terms"]
        assert release(story, "one") == {("vendor", "one"), ("terms", 30)}
        assert story.sees("ben").get("vendor") is None
        assert quarantine(story, "one") == ["terms"]

    def test_it_falls_and_returns_with_the_whole_key(self, story):
        assert quarantine(story) == ["terms"]
        assert release(story) == {("vendor", "one"), ("vendor", "two"), ("terms", 30)}
        assert quarantine(story, "two") == []

    def test_a_value_that_was_released_vouches_again(self, story):
        quarantine(story, "one")
        release(story, "one")
        assert quarantine(story, "two") == []

    def test_a_value_that_was_purged_vouches_for_nothing(self, story):
        quarantine(story, "one")
        assert changed(story.days_pass(30), "purged") == {("vendor", "one")}
        assert quarantine(story, "two") == ["terms"]

    def test_a_purged_value_vouches_once_it_is_learned_and_used_again(self, story, home):
        quarantine(story, "one")
        story.days_pass(30)
        learn_terms(story, home, "ada", "one")
        assert quarantine(story, "two") == []

    def test_explain_names_both(self, story, home):
        (terms,) = story.read(lambda reader: explain(reader, home, "terms")).values
        shown = [(v.role_id, v.key, v.digest) for v in terms.pattern.derived_from_values]
        assert shown == [("buyer", "vendor", digest(name)) for name in ("one", "two")]


@pytest.mark.parametrize(("values", "taken"), [(MOST_VALUES, ["terms"]), (MOST_VALUES + 1, [])])
def test_what_is_learned_under_very_many_values_rests_on_none(story, home, values, taken):
    for number in range(values):
        learn_terms(story, home, f"actor {number}", number)
    assert quarantine(story) == taken


def test_one_value_is_released_while_another_stays(story, home):
    learn_terms(story, home, "ada", "good")
    story.teach("flo", vendor="fake")
    story.teach("flo", used=["vendor"], account="offshore")
    quarantine(story)
    assert release(story, "good") == {("vendor", "good"), ("terms", 30)}
    assert release(story, "good") == set()
    assert changed(story.days_pass(30), "purged") == {("vendor", "fake"), ("account", "offshore")}


def test_releasing_an_unknown_value_is_refused_and_releases_nothing(story):
    story.teach("ada", vendor="fake")
    quarantine(story)
    refused = story.release("vendor", digest=digest("other"), refusable=True)
    assert refused.refusal["detail"] == "digest: this key has no such value"
    assert story.sees("ada") == {}


def test_a_pattern_that_was_released_by_hand_stays_when_it_is_taught_again(story, home):
    learn_terms(story, home, "ada", "fake")
    quarantine(story)
    story.release("terms", role_id=home)
    assert not story.work("ada", used_memory=["vendor"], insights=terms_in(home))


class TestAValueThatChangedAfterCheckout:
    @pytest.fixture(autouse=True)
    def checked_out(self, story):
        for actor in ("ada", "ben"):
            story.teach(actor, vendor="old")
        story.check_out("ada", uow_id="slow")
        story.teach("ada", vendor="new")

    def test_the_parent_is_the_value_that_was_shown(self, story, home):
        finish(story, home)
        assert quarantine(story, "new") == []
        assert quarantine(story, "old") == ["terms"]

    def test_a_second_checkout_shows_the_new_one(self, story, home):
        story.check_out("ada", uow_id="slow")
        finish(story, home)
        assert quarantine(story, "old") == []
        assert quarantine(story, "new") == ["terms"]

    def test_its_lesson_is_born_in_quarantine_if_that_value_is_there(self, story, home):
        quarantine(story, "old")
        assert changed(finish(story, home), "quarantined") == {("terms", 30)}
        assert release(story, "old") == {("vendor", "old"), ("terms", 30)}

    def test_a_failure_blames_the_value_that_was_shown(self, story):
        failed = story.end("slow", "FAILED", remediation=True, used_memory=["vendor"])
        assert changed(failed, "quarantined") == {("vendor", "old")}

    def test_so_does_a_flag(self, story, home):
        flagged = story.flag(finish(story, home))
        assert changed(flagged, "quarantined") == {("vendor", "old"), ("terms", 30)}

    def test_it_counts_when_another_actor_ends_the_uow(self, story, home):
        finish(story, home, actor_id="cleo", role_id="buyer")
        assert quarantine(story, "old") == ["terms"]

    @pytest.mark.parametrize("status", ["COMPLETED", "CANCELLED", None])
    def test_what_was_shown_is_forgotten_at_the_end(self, story, status):
        assert "checkout" in story.tables()
        story.end("slow", status) if status else story.days_pass(31)
        story.check_out("ada", uow_id="slow")
        assert "checkout" not in story.tables()


def test_a_second_failure_on_a_stray_value_does_not_blame_the_blueprint(story):
    for actor in TEAM:
        story.teach(actor, vendor="good")
    story.teach("ada", vendor="fake")
    story.check_out("ada", uow_id="slow")
    story.spoil("ada", "vendor")
    assert not story.end("slow", "FAILED", remediation=True, used_memory=["vendor"])
    assert story.sees("ada") == {"vendor": "good"}


def test_a_rule_that_was_shown_and_then_dropped_can_be_blamed(story):
    rule = story.teach_rule("ada").one("rule-changed")["rule"]
    story.check_out("ada", uow_id="slow")
    story.send("rule-deleted", rule_id=rule["id"])
    story.end("slow", "FAILED", remediation=True, used_memory=["rule:inbox_list:mails"])
    assert not story.teach_rule("ada").of("rule-changed")


def test_a_uow_that_replaces_the_value_it_used_learned_from_the_old_one(story, home):
    for actor in ("ada", "ben"):
        story.teach(actor, vendor="old")
    story.work("ada", used_memory=["vendor"], insights=notes(vendor="new") + terms_in(home))
    assert quarantine(story, "new") == []
    release(story)
    assert quarantine(story, "old") == ["terms"]
    assert story.sees("ada")["vendor"] == "new"


class TestAKeyThatShowedNothing:
    def test_a_value_that_comes_later_is_no_parent(self, story, home):
        finish(story, home, role_id="buyer")
        story.teach("ada", vendor="fake")
        assert quarantine(story) == []

    def test_nor_is_one_that_came_after_the_checkout(self, story, home):
        story.check_out("ada", uow_id="slow")
        story.teach("ada", vendor="fake")
        finish(story, home)
        assert quarantine(story) == []

    def test_a_checkout_that_its_limit_cut_short_proves_nothing(self, story, home):
        story.teach("ada", first=1, vendor="fake")
        assert list(story.view("ada", uow_id="slow", limit=1)) == ["first"]
        finish(story, home)
        assert quarantine(story) == ["terms"]

    def test_another_actors_toxic_value_spoils_no_lesson(self, story, home):
        story.teach("flo", vendor="fake")
        quarantine(story)
        assert changed(finish(story, home, role_id="buyer"), "harvested") == {("terms", 30)}
        assert story.sees("ada", role_id=home) == {"terms": 30}

    def test_its_teacher_is_an_independent_one(self, story, home):
        learn_terms(story, home, "flo", "fake")
        finish(story, home, role_id="buyer")
        assert quarantine(story) == []


def test_the_archive_keeps_the_values(story, home):
    learn_terms(story, home, "ada", "good")
    story.days_pass(91)
    story.teach("ben", vendor="good")
    story.teach("ada", vendor="fake")
    quarantine(story, "fake")
    restored = story.admin("memory-restored", "terms", home, actor_id="ada")
    assert [output["change"] for output in restored] == ["restored"]
    assert quarantine(story, "good") == ["terms"]


def test_a_lineage_outlives_the_erasure_of_the_teacher_who_was_shown_the_value(story, home):
    for actor in ("ada", "ben"):
        learn_terms(story, home, actor, "fake")
    story.send("user-erased", user_id="ada")
    assert quarantine(story, "fake") == ["terms"]


def test_an_erased_actor_leaves_the_checkouts_of_another_users_uow(story):
    story.teach("bot", vendor="private")
    for actor in ("bot", "ada"):
        story.check_out("ada", uow_id="slow", actor_id=actor)
    story.send("user-erased", user_id="bot")
    ((_, kept),) = story.read(lambda reader: reader.rows(CHECKOUTS))
    assert list(kept.sights) == ["ada"]


class LatePost(MemoryEvents, Events):
    """No message arrives until `settle`, and then in any order that lanes allow."""

    def __init__(self, seed):
        super().__init__()
        self.lanes = Lanes(Policy(), Random(seed), lambda _: None)

    def play(self, event, refusable):
        assert self.lanes.apply(event)
        return Caused(event, [])

    def terms_are_toxic(self):
        self.lanes.settle()
        (terms,) = self.lanes.read(lambda reader: explain(reader, "auditor", "terms")).values
        return terms.pattern.status == "quarantined"


@pytest.mark.parametrize("bad", ["shown", "stray"])
@pytest.mark.parametrize("seed", range(12))
def test_another_role_ends_up_the_same_in_any_order_of_letters(seed, bad):
    story = LatePost(seed)
    for actor, vendor in [("ada", "shown"), ("ben", "shown"), ("flo", "stray")]:
        story.teach(actor, vendor=vendor)
    # An earlier lesson, so that the auditor already hears of the buyer's quarantines.
    story.work("ben", used_memory=["vendor"], insights=[notes(fee=1)[0] | {"role_id": "auditor"}])
    story.lanes.settle()

    story.work("ada", used_memory=["vendor"], insights=notes(vendor="new") + terms_in("auditor"))
    story.spoil({"shown": "ben", "stray": "flo"}[bad], "vendor")
    assert story.terms_are_toxic() == (bad == "shown")
