"""Version 0.1.0 recorded a parent's key and not its value, so any of its values may be the one."""

import msgspec
import pytest

from habitus.memory.roles.queries import explain
from habitus.memory.values import digest
from tests.support.memory_story import keys
from tests.support.stored_story import Stored
from tests.support.story import Caused


@pytest.fixture
def story():
    return Stored.opened()


def quarantine(story, key, value):
    done = story.admin("memory-quarantined", key, digest=digest(value))
    return keys(done.changes("quarantined"))


def release(story, key, value):
    return keys(story.release(key, digest=digest(value)).changes("released"))


def deliver(story, kind):
    (envelope,) = [one for one in story.post if one.kind == kind]
    return Caused({}, story.deliver([envelope]))


@pytest.mark.parametrize("value", ["good", "fake"])
def test_a_stored_child_falls_with_any_value_and_returns_with_it(story, value):
    told = story.read(lambda reader: explain(reader, "buyer", "vendor", digest(value)))
    assert [pattern.key for pattern in told.quarantine_would_take.derived] == ["terms", "audit"]
    assert quarantine(story, "vendor", value) == ["audit", "terms", "vendor"]
    assert release(story, "vendor", value) == ["audit", "terms", "vendor"]


def test_its_next_teacher_tells_which_value_it_rests_on(story):
    story.teach("ada", used=["vendor"], terms=1)
    assert quarantine(story, "vendor", "fake") == ["vendor"]
    assert quarantine(story, "vendor", "good") == ["audit", "terms", "vendor"]


def test_a_stored_quarantine_lasts_until_no_value_of_the_key_is_toxic(story):
    assert release(story, "bank", "two") == ["bank"]
    assert release(story, "bank", "one") == ["account", "bank", "ledger"]


def test_a_stored_archive_is_not_restored_while_its_parent_has_only_toxic_values(story):
    story.admin("memory-quarantined", "vendor")
    refused = story.admin("memory-restored", "archived", actor_id="ada", refusable=True)
    assert '"vendor"' in refused.refusal["detail"]
    story.release("vendor")
    assert story.admin("memory-restored", "archived", actor_id="ada").changes("restored")
    assert "archived" in quarantine(story, "vendor", "good")


@pytest.mark.parametrize(
    ("kind", "change", "key"),
    [
        ("ParentQuarantined", "quarantined", "tax audit"),
        ("ParentReleased", "released", "fee audit"),
        ("Inherited", "quarantined", "rate audit"),
        ("Outcome", "harvested", "margin"),
    ],
)
def test_a_letter_that_was_in_the_post_does_its_work(story, kind, change, key):
    assert keys(deliver(story, kind).changes(change)) == [key]


def test_a_checkout_that_was_in_the_post_is_answered(story):
    assert deliver(story, "Checkout").one("memory-view")["memory"]["vendor"]["value"] == "good"


def test_what_an_old_letter_quarantined_is_released_with_its_parent(story):
    deliver(story, "ParentQuarantined")
    assert release(story, "tax", 1) == ["tax", "tax audit"]


def test_a_child_is_safe_if_an_old_worker_never_says_what_was_shown(story):
    story.held, story.post = "ParentQuarantined", []
    story.hand_over("ada", "price", "price audit")
    story.held = None
    assert quarantine(story, "price", 1) == ["price", "price audit"]


def test_an_old_worker_releases_what_a_new_one_quarantined(story):
    story.hand_over("ada", "price", "price audit")
    quarantine(story, "price", 1)
    story.held, story.post = "ParentReleased", []
    story.release("price")
    story.held, story.post[0].body = None, msgspec.Raw(b'{"parent":"buyer/price"}')
    assert keys(deliver(story, "ParentReleased").changes("released")) == ["price audit"]
