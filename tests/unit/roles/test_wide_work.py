"""A role's wide work is done in pages. Costs are counted on a worker with nothing cached."""

from random import Random
from unittest.mock import Mock

import pytest

from habitus.memory.kernel.tables import encode
from habitus.memory.roles import promotion, queries
from habitus.memory.roles.messages import MarkEntries, PurgeMore
from habitus.memory.values import digest
from tests.support.memory_story import TEAM, keys
from tests.support.turns import Turns

PAGE = 100
UNDER_WAY = {"role_backlog", "role_job", "notice", "warned"}


def named(size, first=0):
    return {f"k{number}": 1 for number in range(first, first + size)}


def fan(story, size, actor="ada", **insight):
    story.teach(actor, root=1)
    for first in range(0, size, 50):
        insights = [{"key": key, "value": 1, **insight} for key in named(50, first)]
        story.work(actor, used_memory=["root"], insights=insights)


def fan_abroad(story, size):
    fan(story, size, role_id="auditor")


def chain(story, size):
    for parent, key in zip([None, "root", *named(size)], ["root", *named(size)], strict=False):
        story.teach("ada", used=parent and [parent], **{key: 1})


def crowd(story, size):
    insights = [{"key": "root", "value": 1, "actor_id": f"a{n}"} for n in range(size)]
    story.work("ada", insights=insights)


def quarantine(story):
    return story.admin("memory-quarantined", "root")


def notified(outputs):
    return outputs.of("notification", kind="memory_quarantined")


def sees(story, actor="ada", **fields):
    return list(story.check_out(actor, **fields).one("memory-view")["memory"])


def shown(story, actor):
    return story.read(lambda reader: queries.memory(reader, "buyer", actor))


def assert_paged(story, work, change, count):
    story.costs.clear()
    assert len(work().changes(change)) == count
    assert max(cost.outputs for cost in story.costs) <= PAGE
    assert max(cost.written for cost in story.costs) <= 6 * PAGE
    assert max(cost.trips for cost in story.costs) <= 20
    assert not story.tables() & UNDER_WAY


@pytest.mark.parametrize("shape", [fan, fan_abroad, chain, crowd])
def test_no_turn_of_a_quarantine_a_release_or_a_purge_does_more_than_a_page(shape):
    story = Turns(page_size=PAGE)
    shape(story, 300)
    assert_paged(story, lambda: quarantine(story), "quarantined", 301)
    assert_paged(story, lambda: story.release("root"), "released", 301)
    quarantine(story)
    assert_paged(story, lambda: story.days_pass(31), "purged", 301)
    assert not story.tables() & {"entry", "pattern", "child", "holder", "ranking", "ranking_leaf"}


def test_no_turn_of_a_harvest_a_flag_or_a_decay_does_more_than_a_page():
    story = Turns(page_size=PAGE)
    assert_paged(story, lambda: story.teach("ada", **named(450)), "harvested", 450)
    ended = story.teach("ben", **named(300, 450))
    assert_paged(story, lambda: story.flag(ended), "quarantined", 300)
    assert [(n["user_id"], n["count"]) for n in notified(story.outputs)] == [("ben", 300)]
    story.days_pass(31)
    assert_paged(story, lambda: story.days_pass(60), "archived", 450)


def test_a_checkout_right_behind_an_ending_of_a_few_pages_sees_all_its_lessons():
    story = Turns(page_size=PAGE)
    story.slow = True
    story.teach("ada", **named(400))
    story.check_out("ada", limit=500)
    story.settle()
    assert len(story.outputs.one("memory-view")["memory"]) == 400


def test_an_erasure_loads_a_page_of_entries_together_and_leaves_no_ranking():
    story = Turns(page_size=PAGE)
    fan(story, 300)
    assert "ranking" in story.tables()
    assert_paged(story, lambda: story.send("user-erased"), "purged", 0)
    assert "ada" not in repr(story.store.buckets)


def test_each_holder_is_told_once_with_a_count():
    story = Turns(page_size=PAGE)
    fan(story, 200, "ada")
    fan(story, 100, "ben")
    story.teach("cleo", root=1)
    told = {notice["user_id"]: notice for notice in notified(quarantine(story))}
    assert len(notified(story.outputs)) == 3
    assert {user: one["count"] for user, one in told.items()} == {"ada": 201, "ben": 101, "cleo": 1}
    assert told["ada"]["key"] == told["ada"]["keys"][0] == "root"
    assert len(told["ada"]["keys"]) == 10
    assert told["ada"]["message"].startswith('"root" and 200 more of your entries are linked')


def test_a_holder_in_an_heir_is_told_once_however_many_pages_reach_it():
    story = Turns(page_size=10)
    fan(story, 50)
    for key in named(50):
        story.work("ada", used_memory=[key], insights=[{"key": key, "value": 1, "role_id": "cfo"}])
    told = [(one["role_id"], one["count"]) for one in notified(quarantine(story))]
    assert sorted(told) == [("buyer", 51), ("cfo", 50)]


@pytest.mark.parametrize("shape", [fan, chain])
def test_all_is_hidden_after_the_first_turn(shape):
    story = Turns(page_size=10)
    shape(story, 200)
    story.teach("ada", sound=1)
    story.slow = True
    assert len(quarantine(story).changes("quarantined")) < 10
    assert list(shown(story, "ada")) == ["sound"]
    listed = story.read(lambda reader: queries.entries(reader, "buyer", limit=999))
    assert [entry.key for entry in listed if not entry.is_toxic] == ["sound"]
    found = story.read(lambda r: queries.patterns(r, "buyer", status="quarantined", limit=999))
    assert len(found) == 201

    story.check_out("ada")
    for actor in TEAM:
        story.teach(actor, used=["k198"], k199=1)
    story.settle()
    assert list(story.outputs.one("memory-view")["memory"]) == ["sound"]
    assert not story.outputs.changes("promoted")
    assert len(story.outputs.changes("quarantined")) == 201


def test_a_checkout_that_the_quarantine_does_not_concern_need_not_wait_for_it():
    story = Turns(page_size=10)
    fan(story, 200)
    story.teach("ben", sound=1)
    story.slow = True
    quarantine(story)
    story.check_out("ben")
    for _ in range(4):  # at the role and at the workflow, each behind one page
        story.turn()
    assert story.post
    assert list(story.outputs.one("memory-view")["memory"]) == ["sound"]


def test_a_release_and_a_second_quarantine_keep_their_order_behind_the_pages():
    story = Turns(page_size=10)
    fan(story, 100)
    story.slow = True
    quarantine(story)
    story.release("root")
    story.admin("memory-quarantined", "k7")
    story.settle()
    story.slow = False
    assert sorted(sees(story, limit=999)) == sorted({"root", *named(100)} - {"k7"})


def test_a_tick_takes_up_a_job_whose_message_was_lost():
    story = Turns(page_size=10)
    fan(story, 100)
    story.slow = True
    quarantine(story)
    story.post.clear()
    story.slow = False
    story.days_pass(0, minutes=6)
    assert keys(story.outputs.changes("quarantined")) == sorted(["root", *named(100)])
    assert len(notified(story.outputs)) == 1


@pytest.mark.parametrize("turns", range(0, 24, 4))
def test_an_erasure_amid_the_pages_leaves_nothing_of_the_person(turns):
    story = Turns(page_size=10)
    fan(story, 50, "zelda")
    fan(story, 50, "ben")
    story.slow = True
    quarantine(story)
    story.teach("zelda", **named(50, 100))
    story.check_out("zelda")
    for _ in range(turns):
        story.turn()
    story.send("user-erased", user_id="zelda")
    story.settle()
    assert "zelda" not in repr(story.store.buckets)
    assert [one["count"] for one in notified(story.outputs) if one["user_id"] == "ben"] == [51]


def drop(story, *kinds):
    story.store.buckets = {b: rows for b, rows in story.store.buckets.items() if b[0] not in kinds}


def test_a_large_playbook_with_no_ranking_as_version_0_1_stored_it_gets_one_at_checkout():
    story = Turns()
    fan(story, 300)
    story.teach("ada", k299=1)
    before = shown(story, "ada")
    drop(story, "ranking", "ranking_leaf")
    assert list(shown(story, "ada")) == sees(story) == list(before)
    assert sees(story)[:2] == ["k299", "k0"]
    assert story.costs[-1].read < 150


@pytest.mark.parametrize("change", ["quarantined", "purged"])
def test_the_next_page_that_version_0_1_asked_for_is_done(change):
    story, pattern = Turns(page_size=10), {"key": "root", "digest": digest(1)}
    crowd(story, 30)
    quarantining = change == "quarantined"
    if not quarantining:
        quarantine(story)
    story.slow = True
    quarantine(story) if quarantining else story.days_pass(31)
    while story.post[0][1].kind != "NextRolePage":
        story.turn()
    drop(story, "role_job", "role_backlog")
    old = MarkEntries(**pattern, after="") if quarantining else PurgeMore(**pattern)
    _, envelope = story.post[0]
    envelope.kind, envelope.body = type(old).__name__, encode(old)
    story.settle()
    assert len(story.outputs.changes(change)) == 31


def tangle(story, chance):
    """Several values of each key, learned from one another, also in cycles."""
    names = list(named(12))
    for _ in range(60):
        used = chance.sample(names, chance.choice([0, 1, 1, 1, 2]))
        story.teach(chance.choice(TEAM), used=used, **{chance.choice(names): chance.randrange(4)})


@pytest.mark.parametrize("seed", range(12))
def test_at_every_turn_of_some_quarantines_a_role_shows_what_it_will_at_their_end(seed):
    story, chance = Turns(page_size=2, promotion_actors=2), Random(seed)
    tangle(story, chance)
    patterns = story.read(lambda reader: queries.patterns(reader, "buyer", limit=999))
    story.slow = True
    for pattern in chance.sample(patterns, 4):
        story.admin("memory-quarantined", pattern.key, digest=chance.choice([None, pattern.digest]))
    meanwhile = []
    while story.post:
        meanwhile.append([shown(story, actor) for actor in TEAM])
        story.turn()
    assert meanwhile == [[shown(story, actor) for actor in TEAM]] * max(1, len(meanwhile))


def large_playbook(story, size):
    fan(story, size)


def quarantined_playbook(story, size):
    fan(story, size)
    quarantine(story)


def large_blueprint(story, size):
    for actor in ("ben", "cleo"):
        fan(story, size, actor)


def quarantined_blueprint(story, size):
    large_blueprint(story, size)
    quarantine(story)


def many_values(story, size):
    story.work(
        "ada", insights=[{"key": "new", "value": -n, "actor_id": f"a{n}"} for n in range(size)]
    )


@pytest.mark.parametrize(
    "past",
    [large_playbook, quarantined_playbook, large_blueprint, quarantined_blueprint, many_values],
)
def test_a_checkout_a_harvest_and_a_promotion_cost_the_same_in_a_larger_role(past):
    def cost(size):
        story = Turns(caches=True, promotion_actors=2)
        past(story, size)
        story.caches, story.costs = False, []
        story.check_out("ada")
        story.teach("ada", new=1, k1=1)
        assert keys(story.teach("ben", new=1).changes("promoted")) == ["new"]
        return [sum(getattr(c, part) for c in story.costs) for part in ("read", "written", "size")]

    assert all(large < 2 * usual for usual, large in zip(cost(300), cost(1500), strict=True))


def test_a_checkout_does_not_read_the_blueprints_entries_that_its_actor_overrides():
    story = Turns(caches=True, promotion_actors=2)
    for actor in ("ada", "ben"):
        fan(story, 1500, actor)
    for actor in ("cleo", "dev"):
        story.teach(actor, zeal=1)  # the last of the blueprint, and above all of ada's own
    story.caches = False
    assert sees(story)[0] == "zeal"
    assert story.costs[-1].read < 1000  # of 4,500 entries and patterns


def test_the_values_of_a_key_share_a_walk_through_its_children():
    story = Turns(caches=True)
    for n in range(300):
        story.teach(f"a{n}", root=n)
        story.teach(f"a{n}", used=["root"], **{f"k{n}": 1})
    for work, change in ((quarantine, "quarantined"), (lambda s: s.release("root"), "released")):
        story.costs.clear()
        assert len(work(story).changes(change)) == 600
        assert len(story.costs) < 30


def test_a_purge_of_a_keys_values_looks_for_a_successor_once_a_page(monkeypatch):
    story, looks = Turns(caches=True), Mock(wraps=promotion._consider_rivals)
    many_values(story, 300)
    story.admin("memory-quarantined", "new")
    monkeypatch.setattr(promotion, "_consider_rivals", looks)
    story.costs.clear()
    assert len(story.days_pass(31).changes("purged")) == 300
    assert 0 < looks.call_count <= len(story.costs)


@pytest.mark.parametrize("lost", [False, True])
def test_however_many_jobs_wait_few_messages_go_round(lost):
    story = Turns(caches=True, page_size=PAGE)
    fan(story, 100)
    story.teach("ben", **named(150, 100))
    story.slow = True
    quarantine(story)
    sent = [story.admin("memory-quarantined", key) for key in named(150, 100)]
    if lost:
        story.post.clear()
        story.days_pass(0, minutes=6)
    while story.post:
        assert len(story.post) <= 32
        story.turn()
    told = [one for one in notified(story.outputs) if one["user_id"] == "ben"]
    assert [one["key"] for one in told] == list(named(150, 100))
    assert [one["caused_by"] for one in told] == [one.id for one in sent]
    assert not story.tables() & UNDER_WAY


@pytest.mark.parametrize("lessons", [1, 2, 60])
def test_a_holder_is_told_once_of_all_that_an_ending_learned_from_another_roles_quarantine(lessons):
    story = Turns(page_size=10)
    story.teach("ada", root=1)
    quarantine(story)
    insights = [{"key": key, "value": 1, "role_id": "cfo"} for key in named(lessons)]
    ended = story.work("ada", used_memory=["root"], insights=insights)
    assert [(one["role_id"], one["count"]) for one in notified(ended)] == [("cfo", lessons)]
    assert not story.tables() & UNDER_WAY


@pytest.mark.parametrize("turns", [1, 3, 6])
def test_a_release_amid_the_pages_of_a_flag_holds(turns):
    story = Turns(page_size=10)
    ended = story.teach("ada", **named(30))
    story.slow = True
    story.flag(ended)
    for _ in range(turns):
        story.turn()
    story.release("k29")
    story.settle()
    assert list(shown(story, "ada")) == ["k29"]
    found = story.read(lambda r: queries.patterns(r, "buyer", status="quarantined", limit=99))
    assert [one.quarantine.uow_id for one in found] == [ended.event["uow_id"]] * 29
