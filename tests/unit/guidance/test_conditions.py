"""Conditions that were planted are found, and no others."""

import random

import pytest

from habitus.memory.guidance.examples import MOST_BYTES
from tests.support.guided import Guided

THENS = {
    "step": {"step": "audit"},
    "failed": {"outcome": "failed"},
    "rejected": {"step": "sign", "outcome": "rejected"},
}
CAUSES = {
    "above": lambda given: given["size"] > 7000,
    "below": lambda given: given["size"] < 2500,
    "label": lambda given: given["region"] == "eu",
    "truth": lambda given: given["urgent"],
    "nothing": lambda _: False,
}


def plant(story, dice, runs, cause, then="failed", rates=(1, 0), users=8):
    for _ in range(runs):
        given = {
            "size": dice.randrange(10_000),
            "region": dice.choice(["eu", "us", "asia"]),
            "urgent": dice.random() < 0.3,
            "noise": dice.gauss(0, 5),
            "colour": dice.choice("abcdef"),
        }
        hit = dice.random() < rates[not CAUSES[cause](given)]
        path, status = "read", "FAILED" if hit and then == "failed" else "COMPLETED"
        if then != "failed":
            path = {"step": ("read", "audit"), "rejected": ("sign=approve", "sign=reject")}[then][
                hit
            ]
        story.run(f"a{dice.randrange(users)}", path, status, given, role_id=None)


def about(found, then):
    return [one["when"] for one in found if one["then"] == THENS[then]]


def expect(whens, cause, within):
    (when,) = whens
    if cause in ("label", "truth"):
        field, value = ("region", "eu") if cause == "label" else ("urgent", True)
        assert when == {"field": field, "operator": "==", "value": value}
    else:
        sign, value = (">", 7000) if cause == "above" else ("<", 2500)
        assert (when["field"], when["operator"][0]) == ("size", sign)
        assert abs(when["value"] - value) <= within


class TestPlanted:
    @pytest.mark.parametrize("then", THENS)
    @pytest.mark.parametrize("cause", ["above", "below", "label", "truth"])
    @pytest.mark.parametrize(("runs", "rates"), [(60, (1, 0)), (240, (0.85, 0.1))])
    def test_each_kind_is_found(self, story, cause, then, runs, rates):
        plant(story, random.Random(runs), runs, cause, then, rates)
        expect(about(story.conditions(), then), cause, within=1000)

    @pytest.mark.parametrize(("cause", "rates"), [("above", (0.2, 0.05)), ("label", (0.08, 0.01))])
    def test_a_weak_one_is_found_among_many_runs(self, story, cause, rates):
        plant(story, random.Random(1), 3000, cause, rates=rates)
        expect(about(story.conditions(), "failed"), cause, within=500)

    @pytest.mark.parametrize(
        ("scale", "shift", "text"),
        [
            (1, 0, "10,000"),
            (1e-6, 0, "0.01"),
            (1.5e-10, 0, "0.0000015"),
            (1e9, 0, "10,000,000,000,000"),
            (1, -10_000, "0"),
            (1, -30_000, "-20,000"),
        ],
    )
    def test_a_threshold_of_any_size_is_round(self, story, scale, shift, text):
        for number in range(300):
            size = number * 7919 % 14_000
            status = "FAILED" if size > 10_000 else "COMPLETED"
            story.run(f"a{number % 6}", "", status, {"size": size * scale + shift}, role_id=None)
        (found,) = story.conditions()
        assert found["when"]["value"] == float(text.replace(",", ""))
        assert found["text"].startswith(f"When size is above {text}, the run failed")

    def test_the_counts_can_be_checked_by_hand(self, story):
        for number in range(200):
            amount = 500 if number % 4 else 20_500 + number
            is_rejected = number % 40 != 0 if amount > 500 else number % 50 == 1
            answer = "reject" if is_rejected else "approve"
            story.run(f"a{number % 7}", f"sign={answer}", amount=amount - number / 100)
        (found,) = story.conditions()
        assert (found["then"], found["when"]["field"]) == (THENS["rejected"], "amount")
        assert (found["support"], found["rate"], found["other_rate"]) == (50, 0.9, 0.027)
        assert found["text"].endswith("sign was rejected 45 times in 50; otherwise 3%.")

    def test_the_most_telling_is_first_and_a_request_gets_only_what_holds_for_it(self, story):
        dice = random.Random(0)
        for number in range(400):
            size, region = dice.randrange(1000), dice.choice([7, 8, 9])
            status = "FAILED" if size > 600 else "COMPLETED"
            path = "read" + " vat" * (dice.random() < (0.7 if region == 7 else 0.1))
            story.run(f"a{number % 6}", path, status, {"size": size, "in": region}, role_id=None)

        def fields(attributes):
            return [one["when"]["field"] for one in story.conditions(attributes=attributes)]

        assert fields(None) == fields({"size": "900", "in": "7"}) == ["size", "in"]
        assert fields({"size": 900, "in": 8}) == fields({"size": 900}) == ["size"]
        assert fields({"size": 5, "in": 7.0}) == ["in"]
        assert fields({"size": "large"}) == fields({"size": True}) == fields({"x": 900}) == []
        assert story.conditions(agent_id="other") == []


class TestWhatMayBeNamed:
    @pytest.mark.parametrize("rare", ["acme", 4217, 1e20])
    @pytest.mark.parametrize(("users", "is_named"), [(1, False), (2, True)])
    def test_a_value_needs_two_users(self, story, rare, users, is_named):
        for number in range(30):
            story.run(f"b{number % users}", "", "FAILED", {"vendor": rare})
            for usual in (4216, 4218):
                story.run(f"b{number % 3}", "", "COMPLETED", {"vendor": usual})
        named = [str(one["when"]["value"]) for one in story.conditions()]
        assert (str(rare if isinstance(rare, str) else int(rare)) in named) == is_named

    @pytest.mark.parametrize(("each", "is_named"), [(2, False), (3, True)])
    def test_a_value_needs_five_uows(self, story, each, is_named):
        for _ in range(2):
            for number in range(each):
                story.run(f"b{number}", "", "FAILED", {"vendor": "acme"})
            story.runs(300, "", attributes={"vendor": "usual"}, role_id=None)
        assert ("acme" in str(story.conditions())) == is_named

    def test_one_user_among_many_makes_no_condition(self, story):
        for number in range(60):
            story.run("eve", "", "FAILED", {"size": 900 + number})
            story.run(f"a{number % 6}", "", "COMPLETED", {"size": number})
        assert story.conditions() == []


def test_twenty_shuffles_of_the_attributes_show_none_at_any_tick():
    real = Guided()
    plant(real, random.Random(0), 120, "above", "step", (0.9, 0.1))
    assert real.conditions()
    runs = [(e["user_id"], e["attributes"]) for e in real.events if e["type"] == "uow-completed"]
    paths = [event["step"]["id"] for event in real.events if event["type"] == "step-started"]
    for seed in range(20):
        story, shuffled = Guided(), random.Random(seed).sample(runs, len(runs))
        for number, (path, (user, given)) in enumerate(zip(paths, shuffled, strict=True), 1):
            story.run(user, path, attributes=given, role_id=None)
            assert number % 20 or story.conditions() == []


class TestOverTime:
    def test_one_that_held_only_on_the_runs_it_was_found_on_is_not_shown(self, story):
        plant(story, dice := random.Random(0), 60, "above")
        plant(story, dice, 60, "nothing", rates=(0, 0.3))
        assert story.conditions() == []

    @pytest.mark.parametrize(
        ("held_for", "then_fails"), [(100, 0.05), (100, 0.3), (500, 0.9), (1500, 0.3)]
    )
    def test_one_that_stops_holding_goes_and_stays_gone(self, story, held_for, then_fails):
        plant(story, dice := random.Random(held_for), held_for, "above", rates=(0.9, 0.05))
        assert story.conditions()
        plant(story, dice, 80, "nothing", rates=(0, then_fails))
        for _ in range(10):
            plant(story, dice, 20, "nothing", rates=(0, then_fails))
            assert story.conditions() == []

    @pytest.mark.parametrize(("cause", "rates"), [("above", (0.9, 0.05)), ("label", (0.6, 0.1))])
    def test_one_that_goes_on_holding_does_not_flicker(self, cause, rates):
        story = Guided(guidance_window=400)
        plant(story, dice := random.Random(0), 300, cause, rates=rates)
        for _ in range(40):
            plant(story, dice, 10, cause, rates=rates)
            expect(about(story.conditions(), "failed"), cause, within=1000)

    def test_one_that_begins_to_hold_late_is_found(self, story):
        plant(story, dice := random.Random(0), 1500, "nothing", rates=(0, 0.05))
        plant(story, dice, 200, "label", rates=(0.9, 0.05))
        expect(about(story.conditions(), "failed"), "label", within=0)

    def test_its_counts_are_one_tick_behind_at_most(self, story):
        plant(story, random.Random(0), 100, "label")
        (before,) = story.conditions()
        ended = story.run("ada", "", "FAILED", {"region": "eu"})
        assert story.conditions()[0]["support"] == before["support"] + 1
        story.flag(ended)
        assert story.conditions() == [before]
        story.days_pass(91)
        assert story.view()["guidance"] == []

    def test_one_goes_within_a_tick_of_the_uows_that_it_was_counted_from(self, story):
        plant(story, random.Random(0), 100, "label")
        story.later(days=50)
        story.run("ada", "read")
        assert story.conditions()
        story.days_pass(41)
        assert story.conditions() == []

    def test_a_uow_from_a_clock_that_is_ahead_holds_up_no_review(self, story):
        story.run("ada", "read", attributes={"region": "us"}, time="2026-04-01T00:00:00Z")
        plant(story, random.Random(0), 100, "label")
        expect(about(story.conditions(), "failed"), "label", within=0)


class TestOddAttributes:
    ODD = (0, -0.0, "-0", -7, 1e-300, 1e300, -1e300, 2**63, "9" * 99, "", " ", "nan", None, True)

    def test_they_hide_no_condition(self, story):
        for number in range(280):
            given = {"odd": self.ODD[number // 3 % 14], f"own{number}": number, "": number}
            given |= {"long": "x" * 5000, "y" * 5000: 1, "id": f"n{number}"}
            region, status = ("eu", "FAILED") if number % 3 == 0 else ("us", "COMPLETED")
            story.run(f"a{number % 7}", "read pay", status, given | {"region": region})
        assert [one["when"]["value"] for one in story.conditions()] == ["eu"]
        for value in self.ODD:
            assert story.steps("read", attributes={"odd": value, "": value}) == ["pay"]

    @pytest.mark.parametrize("amount", [1e19, -1e200, 1e299])
    def test_an_approval_may_be_bound_by_a_huge_number(self, story, amount):
        for number in range(30):
            story.run(f"a{number % 5}", "sign=reject", amount=amount)
            for usual in (amount / 2, amount * 2):
                story.run(f"a{number % 5}", "sign=approve", amount=usual)
        assert [one["when"]["value"] for one in story.conditions()] == [amount]

    def test_too_many_and_too_long_cost_a_uow_none_of_its_steps(self, story):
        given = {f"{number:語>100}": "語" * 100 for number in range(60)}
        story.runs(3, "read pay", attributes=given)
        assert story.steps("read", attributes=given) == ["pay"]

    @pytest.mark.parametrize("users", [1, 3, 10**6])
    def test_the_state_stops_growing_though_nothing_repeats(self, users):
        story, sizes = Guided(guidance_window=64), []
        for number in range(1024, 1664):
            given = {f"f{number}": number, "id": f"v{number}"}
            story.run(f"a{number // 16 % users:03}", f"s{number}", attributes=given, role_id=None)
            if number % 32 == 0:
                story.tick()
                sizes.append(len(story.stored()))
        assert max(sizes[-4:]) <= 1.05 * max(sizes[:-4]) and max(sizes) < (64 + 17 * 16) * 200

    def test_the_largest_uows_stay_within_the_bound(self):
        story, given = Guided(guidance_window=32), {f"{n:é>100}": "é" * 100 for n in range(40)}
        path = " ".join(f"{number:é>100}" for number in range(70))
        for number in range(26):
            story.run(f"a{number}", path, attributes=given, role_id=None)
        assert MOST_BYTES < len(story.stored()) <= (32 // 16 + 1 + 16) * 2 * MOST_BYTES
