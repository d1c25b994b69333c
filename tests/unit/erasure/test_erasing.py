import random
from functools import cache

import pytest

from habitus.engine.simulator import Simulator
from habitus.memory.erasure.tombstones import HORIZON, TOMBSTONES, erased_at
from habitus.memory.fleet.lines import HELD
from habitus.memory.kernel.messages import CLOCK
from habitus.memory.kernel.tables import TABLES
from habitus.memory.procedures import catalogue
from habitus.memory.roles.records import ENTRIES, PATTERNS
from habitus.schemas.policy import Policy
from tests.support.lanes import Lanes
from tests.support.marked import (
    COLLEAGUES,
    MARK,
    PERSON,
    POLICY,
    be_traced,
    live_a_life,
    meet_guards,
    meet_the_gate,
    work_with_colleagues,
)
from tests.support.rules import written
from tests.support.story import Story
from tests.support.wide import ONLY_IN_WIDE_WORK

PATH = "path:check > book"


@pytest.fixture(params=[500, 1], ids=["one page", "many pages"])
def story(request):
    story = Story(page_size=request.param, **POLICY)
    story.waiting = live_a_life(story)
    work_with_colleagues(story)
    return story


def erase(story, user=PERSON, **fields):
    return story.send("user-erased", user_id=user, **fields)


def marked(rows):
    return {
        bucket[0]
        for bucket, bodies in rows.items()
        for key, body in bodies.items()
        if MARK in f"{bucket}{key}{body}"
    }


def own_rows(story, *owners):
    return {b: dict(bodies) for b, bodies in story.simulator.rows().items() if b[2] in owners}


def entries(story):
    rows = story.read(lambda reader: reader.rows(ENTRIES))
    return {(role, entry.context_id, entry.key): entry for role, entry in rows}


def test_nothing_is_left_of_someone_who_used_every_feature(story):
    nobodys = {CLOCK.kind, TOMBSTONES.kind, HORIZON.kind, "switches", "role_rule", "heir"}
    nobodys |= {"quarantined_rule", catalogue.BALLOTS.kind}  # a ballot names nobody but by a hash
    nobodys |= ONLY_IN_WIDE_WORK  # test_rule_pages.py erases these
    # And test_wide_work.py these.
    nobodys |= {"ranking", "ranking_leaf", "role_backlog", "role_job", "notice", "warned"}
    nobodys |= {"rule_counts", "step_profile", "streak"}  # and test_rule_stats.py and _upgrade.py
    nobodys |= {"index_allowance", "index_backlog"}  # only while a message is on its way
    # The tenant's, where a user is a keyed hash at most.
    nobodys |= {"shared_slot", "held_place", "gate", "gate_alarm", "retry_learners"}
    nobodys |= {"dependency", "dependency_minute", "dependency_health"}
    nobodys |= {"unsent_counts", "unsent_successes", "slot_claim"}
    nobodys |= {"workflow", "quarantined_path", "proposed_guard"}  # counts, hashes and thresholds
    nobodys |= {"findings"}  # the tests of guidance erase a value that one names
    meet_the_gate(story)
    meet_guards(story)
    be_traced(story)
    # A new table fails here until the story puts the person in it.
    assert marked(story.simulator.rows()) == set(TABLES) - nobodys
    erase(story).one("notification", kind="user_erased")
    assert marked(story.simulator.rows()) == set()


def test_others_keep_what_is_theirs(story):
    live_a_life(story, "zed", "other")
    before, held = own_rows(story, "zed", "cy", "di", "ed"), entries(story)
    erase(story)
    assert own_rows(story, "zed", "cy", "di", "ed") == before
    assert set(entries(story)) == {place for place in held if place[1] != PERSON}


def test_the_blueprint_stays_and_counts_only_those_who_are_left(story):
    assert entries(story)["buyer", "GLOBAL", PATH].successes == 5
    assert not erase(story).of("memory-changed")
    assert entries(story)["buyer", "GLOBAL", PATH].successes == 4
    (pattern,) = story.read(lambda reader: reader.view("buyer").scan(PATTERNS, PATH))
    assert (pattern.holders, pattern.voters, pattern.votes) == (4, 4, 4)


def test_a_promoted_rule_goes_with_its_last_teacher(story):
    for user in (PERSON, *COLLEAGUES[1:]):
        erase(story, user)
    assert story.empty(user_id="new", role_id="buyer").verdict == "proceed"
    assert [c["context_type"] for c in erase(story, "bo").changes("withdrawn")] == ["GLOBAL"]
    assert story.empty(user_id="newer", role_id="buyer").verdict == "ask"


def test_the_catalogue_loses_their_listing_and_their_vote(story):
    erase(story)
    assert [(one["name"], one["votes"]) for one in story.read(catalogue.search)] == [("tidy", 1)]
    assert len(story.read(lambda reader: reader.rows(catalogue.BALLOTS))) == 1


def test_a_waiting_step_is_told_to_stop(story):
    assert erase(story).released == {story.waiting.id: "stop"}


def test_their_shared_rules_and_their_pause_stay_and_their_places_go_to_others(story):
    held = meet_the_gate(story)
    behind = story.started("ship", user_id="bo")
    stopped = dict.fromkeys([step.id for step in (*held, story.waiting)], "stop")
    assert erase(story).released == stopped | {behind.id: "proceed"}
    assert story.read(lambda reader: reader.rows(HELD)) == []
    assert story.started("ship", user_id="cy").command["rule_id"] == "alone"
    assert story.started("sms.send", user_id="cy").command["params"]["state"] == "paused"


def test_a_shared_change_that_arrives_after_its_authors_erasure_is_made_and_names_nobody():
    story, before = Story(), {"user_id": PERSON, "time": 0}
    erase(story)
    rule = written("r", "conditional_skip", {}, "stop")
    story.send("rule-saved", rule=rule | {"scope": "tenant"}, **before)
    story.send("rule-edited", rule_id="r", scope="tenant", changes={"priority": 1}, **before)
    story.send("dependency-paused", plugin="sms", **before)
    assert story.send("rule-saved", rule=rule, refusable=True, **before).refusal
    assert story.started("a").verdict == "stop"
    assert marked(story.simulator.rows()) == set()


def test_a_run_that_they_helped_with_goes_on_and_teaches_the_others(story):
    erase(story)
    taught = story.end("open", user_id="bo").changes("harvested")
    assert [(c["context_id"], c["key"]) for c in taught] == [("bo", "path:open > close")]
    story.send("result-flagged", user_id="bo", uow_id="ended")
    story.send("result-flagged", user_id="bo", uow_id="relied")
    assert marked(story.simulator.rows()) == set()


def test_old_events_do_not_bring_them_back_even_when_their_ids_are_forgotten(story):
    theirs = [e for e in story.events if PERSON in (e.get("user_id"), e.get("actor_id"))]
    erase(story)
    for event in theirs:
        refusal = story.play({**event, "id": f"again-{event['id']}"}, True).refusal
        assert refusal["detail"].startswith("time: is before")
    assert marked(story.simulator.rows()) == set()


def test_the_same_id_starts_afresh_and_can_be_erased_again(story):
    erasure = erase(story)
    assert story.empty("news.list", user_id=PERSON).verdict == "ask"
    story.simulator.source.seen.clear()  # as after the topics' retention
    assert story.simulator.send(erasure.event) == []
    assert own_rows(story, PERSON)
    erase(story)
    assert marked(story.simulator.rows()) == set()


def test_another_tenant_and_a_role_of_the_same_name_are_untouched():
    story = Story()
    story.work("bo", "a", "b", role_id="ada")
    story.tenant = "other"
    story.work("ada", "a", "b")
    before = own_rows(story, "ada", "buyer")
    story.tenant = "default"
    erase(story, "ada")
    assert own_rows(story, "ada", "buyer") == before
    assert story.simulator.read("other", lambda reader: erased_at(reader, ["ada"])) == {}


def test_a_tombstone_cannot_be_matched_without_the_key():
    def digests(key):
        simulator = Simulator(Policy(hash_key=key))
        simulator.send({"id": "1", "type": "user-erased", "user_id": "ada"})
        return {k for b, rows in simulator.rows().items() if b[0] == TOMBSTONES.kind for k in rows}

    assert len(digests("one") | digests("two")) == 2


@cache
def history():
    story = Story(**POLICY)
    live_a_life(story)
    work_with_colleagues(story, long_run=3)
    return story.events


@pytest.mark.parametrize("seed", range(12))
def test_it_is_whole_with_letters_late_and_ticks_between_its_pages(seed):
    dice, outputs = random.Random(seed), []
    lanes = Lanes(Policy(page_size=dice.choice([1, 2, 5]), **POLICY), dice, outputs.extend)
    for event in history():
        lanes.apply(event)
        if event["type"] == "tick" or dice.random() < 0.05:
            lanes.settle()
    later = {"time": "2026-07-15T00:00:00Z", "user_id": PERSON}
    assert lanes.apply({"id": "erase", "type": "user-erased", **later})
    assert not lanes.apply({"id": "soon", "type": "cache-invalidated", "name": "n", **later})
    if seed % 2:
        lanes.apply({"id": "tick", "type": "tick", "time": later["time"]})
    lanes.settle()
    assert marked(lanes._store.rows()) == set()
    assert [o["detail"] for o in outputs if o["type"] == "dead-letter"] == []
