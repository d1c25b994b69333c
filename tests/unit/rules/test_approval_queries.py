"""Paging through the record, and what a query reads."""

import random

import pytest

from habitus.api.console.cards import count_needing
from habitus.engine.in_memory import InMemoryStore
from habitus.memory.rules.approvals import queries
from habitus.memory.rules.approvals.queries import ApprovalFilter, list_approvals
from habitus.memory.rules.approvals.records import APPROVAL_RECORDS
from habitus.schemas.errors import Refusal
from habitus.testing import LocalHabitus
from tests.support.approvers import PAY, guard
from tests.support.rules import now, on_step
from tests.support.story import Story

PEOPLE = ["ada", "bo", 'c"y', "dí", "open"]


@pytest.fixture(scope="module")
def story():
    story, dice = Story(), random.Random(1)
    for name in PEOPLE:
        params = {"approvers": dice.sample(PEOPLE, 3), "quorum": 2, "allow_self": name == "bo"}
        story.rule(
            name,
            "require_approval",
            on_step(f"s{PEOPLE.index(name)}"),
            "ask",
            params,
            scope="tenant",
        )
    for _ in range(120):
        asked = story.started(f"s{dice.randrange(5)}", user_id=dice.choice(PEOPLE))
        for name in dice.sample(PEOPLE, dice.randrange(5)):
            choice = dice.choice(["approve", "approve", "reject"])
            story.answer(asked, choice, decided_by=name, comment='"outcome":"x', refusable=True)
    return story


def test_paging_in_the_store_finds_what_reading_everything_would(story, monkeypatch):
    monkeypatch.setattr(queries, "_LONGEST_PAGE", 7)
    rows = sorted(story.read(lambda r: r.rows(APPROVAL_RECORDS)), key=lambda row: row[1].id)[::-1]
    times, dice, found = [row[1].asked_at for row in rows], random.Random(2), 0
    choices = dict.fromkeys(("user_id", "person", "rule_id", "seen_by", "text"), PEOPLE)
    choices |= {"since": times, "until": [*times, now(story), -5], "outcome": ["open", "approved"]}
    for _ in range(400):
        given = {name: dice.choice(choices[name]) for name in dice.sample(list(choices), 2)}
        wanted, limit, offset = (
            ApprovalFilter(**given),
            dice.choice([None, 1, 9]),
            dice.randrange(3),
        )
        page = story.read(lambda r: list_approvals(r, wanted, limit=limit, offset=offset))  # noqa: B023
        assert [x["id"] for x in page] == [r[1].id for r in rows if wanted.keeps(*r)][offset:][
            :limit
        ]
        found += bool(page)
    assert found > 200


def test_a_page_reads_only_its_own_rows(story, monkeypatch):
    read, descend = [], InMemoryStore.descend

    def counting(store, wanted):
        read.extend(rows := descend(store, wanted))
        return rows

    monkeypatch.setattr(InMemoryStore, "descend", counting)
    assert len(story.read(lambda r: list_approvals(r, ApprovalFilter(), limit=5))) == len(read) == 5


def test_the_badge_counts_what_a_person_has_yet_to_answer(story):
    for name in PEOPLE:
        waiting = story.read(lambda r: queries.inbox(r, name))  # noqa: B023
        left = [x for x in waiting if name not in [a["decided_by"] for a in x["answers"]]]
        assert 0 < story.read(lambda r: count_needing(r, name)) == len(left)  # noqa: B023


def test_a_users_test_answers_as_somebody():
    with LocalHabitus("ada") as habitus:
        habitus.save_rule(guard() | {"scope": "tenant"})
        habitus.apply(
            {"type": "step-started", "uow_id": "u", "step": PAY, "data": {"amount": 5000}}
        )
        (question,) = habitus.inbox("bo")
        with pytest.raises(Refusal, match="a step of their own"):
            habitus.answer_as("ada", question, "approve")
        assert habitus.answer_as("bo", question, "approve", "Fine.") == []
        assert habitus.answer_as("cy", question, "approve")[0]["verdict"] == "approve"
        (record,) = habitus.approvals("ada")
        assert (record["outcome"], record["answers"][0]["comment"]) == ("approved", "Fine.")
