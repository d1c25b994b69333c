"""Flags, toxic endings and age: what is left is a history without those UOWs."""

import random
from unittest.mock import patch

import pytest

from habitus.agents.topology import TOPOLOGY
from habitus.memory.guidance.messages import ExampleGiven, ExampleRetracted
from habitus.memory.uows import UowEnded
from habitus.schemas.errors import Refusal
from tests.support.guided import Guided

ASKED = [
    {"path": path, "user": user, "attributes": attributes}
    for path in ("", "read", "read check", "read check!", "read call sign=reject", "read odd")
    for user, attributes in (("gus", None), ("a1", {"kind": "eu", "size": 80}))
]


def some_run(dice, user=None):
    """Its steps have no role, so a flag puts no path into quarantine."""
    kind, size = dice.choice(["eu", "us", "us"]), dice.randrange(100)
    path = ["read", "call" if kind == "eu" else dice.choice(["check", "check!", "check!!"])]
    path += ["odd"] * (dice.random() < 0.03) + ["audit"] * (size > 60)
    if dice.random() < 0.3:
        path.append("sign=reject" if size > 50 else "sign=approve")
    return {
        "user": user or f"a{dice.randrange(7)}",
        "path": " ".join([*path, dice.choice(["pay", "file"])]),
        "status": "FAILED" if dice.random() < (0.8 if size < 20 else 0.05) else "COMPLETED",
        "attributes": {"kind": kind, "size": size, f"f{dice.randrange(30)}": dice.randrange(3)},
        "amount": size * 10,
        "role_id": None,
    }


def advice(story, asked=ASKED):
    views = [story.view(**one) for one in asked]
    return [(view["next"], view["guidance"]) for view in views]


@pytest.mark.parametrize("seed", range(3))
def test_the_advice_is_that_of_a_history_without_them(seed):
    dice, story, fresh = random.Random(seed), Guided(), Guided()
    to_flag, share = [], [0.1, 0.3, 0.6][seed % 3]
    for _ in range(round(130 / (1 - share))):
        run = some_run(dice)
        if dice.random() > share:
            story.run(**run)
            fresh.run(**run)
        elif dice.random() < 0.3:
            story.run(**run | {"status": "FAILED"}, remediation=True)
        else:
            to_flag.append(story.run(**run))
        if dice.random() < 0.1 and to_flag:
            story.flag(to_flag.pop(dice.randrange(len(to_flag))))
        if dice.random() < 0.1:
            dice.choice([story.restart, story.tick, story.view, story.view])()
    for ended in to_flag + to_flag[:3]:
        story.flag(ended)
    assert [one for one, _ in advice(story)] == [one for one, _ in advice(fresh)]
    assert story.conditions() == fresh.conditions() != []
    assert advice(story) == advice(fresh)


@pytest.mark.parametrize("seed", range(3))
def test_a_warm_tally_answers_as_a_cold_one(seed):
    """Pages turn, are spared and expire. Some events and messages fail at their very end."""
    dice, policy = random.Random(seed), {"guidance_window": [16, 48, 112][seed % 3]}
    warm, cold = stories = [Guided(**policy, uow_retention_days=1) for _ in range(2)]
    ended, failed = [], set()

    def fail_at_times(ctx, _):
        if int(ctx.cause.root[1:]) % 11 == 0:
            failed.add(ctx.cause.root)
            raise Refusal("invalid_event", "at its very end")

    subjects = (ExampleGiven, ExampleRetracted, UowEnded)
    failing = {subject: (*TOPOLOGY.handlers[subject], fail_at_times) for subject in subjects}
    with patch.dict(TOPOLOGY.handlers, failing):
        for story in stories:
            story.refusable = True
        for _ in range(30):
            user = dice.choice([None, None, "eve"])
            for run in [some_run(dice, user) for _ in range(dice.choice([1, 2, 20]))]:
                ended.append(warm.run(**run))
                cold.run(**run)
            flagged = dice.sample(ended[-40:], min(len(ended), dice.choice([0, 0, 1, 12])))
            erased, hours = dice.choice([*[None] * 9, "a2", "eve"]), dice.choice([0, 0, 0, 1, 7])
            for story in stories:
                for one in flagged:
                    story.flag(one)
                if erased:
                    story.send("user-erased", user_id=erased)
                story.later(hours=hours)
            cold.restart()
            for story in stories:
                story.tick()
            asked = dice.sample(ASKED, 3)
            cold.restart()
            assert advice(warm, asked) == advice(cold, asked)
    assert failed and warm.stored() == cold.stored() != b""


def test_a_flag_of_the_only_uow_leaves_nothing(story):
    story.flag(story.run("ada", "read pay", attributes={"a": 1}))
    assert (story.next("read"), story.stored()) == ([], b"")
    story.run("bo", "read file")
    assert story.steps("read") == ["file"]


def test_a_flag_takes_only_that_users_uow_of_that_id(story):
    story.run("bo", "read file", uow_id="same")
    story.flag(story.run("ada", "read pay", uow_id="same"))
    assert story.steps("read") == ["file"]


def test_a_flag_finds_a_uow_that_went_on_reporting_after_its_end(story):
    story.tick()
    ended = story.run("ada", "read pay", role_id=None, uow_id="u", time="2020-01-01T00:00:00Z")
    story.later(days=3)
    story.take("late", uow_id="u", agent_id="other")
    story.flag(ended)
    assert story.stored() == b""


def test_a_uow_that_fell_silent_teaches_nothing(story):
    story.take("read pay", uow_id="u")
    story.days_pass(31)
    assert story.next("read") == []


class TestAge:
    def test_a_uow_is_counted_as_long_as_it_is_remembered(self, story):
        story.runs(20, "read fax")
        story.later(days=50)
        story.runs(3, "read mail")
        story.days_pass(39)
        assert story.steps("read") == ["fax", "mail"]
        story.days_pass(2)
        assert [(one["step"], one["among"]) for one in story.next("read")] == [("mail", 3)]
        story.days_pass(50)
        assert story.stored() == b""

    def test_one_that_is_reported_late_goes_in_its_own_time(self, story):
        story.later(days=50)
        story.run("ada", "read mail")
        story.later(days=-50)
        story.run("bo", "read fax")
        story.days_pass(91)
        assert story.steps("read") == ["mail"]

    def test_only_the_latest_are_counted(self):
        story = Guided(guidance_window=64)
        story.runs(100, "read fax")
        story.runs(80, "read mail")
        ((step, among),) = [(one["step"], one["among"]) for one in story.next("read")]
        assert step == "mail" and 64 <= among < 80
