"""What a checkout's `next` goes by, and its counts."""

import random

import pytest

from tests.support.guided import Guided


def counts(found):
    return [(one["step"], one["support"], one["among"], one["success_rate"]) for one in found]


class TestCounts:
    def test_nothing_is_said_before_a_uow_has_ended(self, story):
        story.take("read pay", uow_id="open")
        view = story.view("read")
        assert (view["next"], view["guidance"]) == ([], [])

    def test_they_can_be_checked_by_hand_and_need_no_tick(self, story):
        story.runs(6, "read check pay")
        story.runs(2, "read check", status="FAILED")
        story.runs(3, "read call pay")
        story.runs(1, "read call", status="CANCELLED")
        story.runs(4, "read")
        found = story.next("read")
        assert counts(found) == [("check", 8, 16, 0.75), ("call", 4, 16, 0.75)]
        assert [one["probability"] for one in found] == [0.5, 0.25]

    def test_three_at_most_and_the_likeliest_first(self, story):
        for count, step in enumerate("abcde", 1):
            story.runs(count, f"read {step}")
        assert story.steps("read") == ["e", "d", "c"]

    def test_a_way_that_always_failed_is_shown_as_that(self, story):
        story.runs(7, "read guess", status="FAILED")
        story.runs(3, "read check")
        assert counts(story.next("read")) == [("guess", 7, 10, 0), ("check", 3, 10, 1)]

    def test_a_uow_that_goes_round_a_loop_counts_once(self, story):
        story.runs(2, "poll " * 30 + "done")
        assert all(one["support"] <= one["among"] <= 2 for one in story.next("poll " * 10))
        assert story.steps("poll " * 10)[0] == "poll"

    def test_before_any_step_it_says_how_work_begins(self, story):
        story.runs(6, "read pay")
        story.runs(2, "call pay")
        assert counts(story.next()) == [("read", 6, 8, 1), ("call", 2, 8, 1)]

    def test_after_the_last_step_there_is_none(self, story):
        story.runs(8, "read pay")
        assert story.next("read pay") == []

    def test_an_ending_that_comes_twice_counts_once(self, story):
        ended = story.run("ada", "read pay")
        story.end(ended.event["uow_id"], "FAILED")
        assert counts(story.next("read")) == [("pay", 1, 1, 1)]

    @pytest.mark.parametrize("name", ["支払う", "?", "é" * 100])
    def test_a_step_may_have_any_name(self, story, name):
        story.runs(6, f"read {name} pay")
        assert len(story.steps("read")) == 1
        assert story.steps(f"read {name}") == ["pay"]


class TestByTheSteps:
    @pytest.mark.parametrize(("fillers", "runs"), [(0, 12), (3, 40), (8, 60), (8, 400), (20, 100)])
    def test_an_early_step_decides_among_random_others(self, story, fillers, runs):
        dice, ways = random.Random(fillers), {"rush": "courier", "plain": "post"}

        def begun(kind):
            between = [f"f{dice.randrange(12)}" for _ in range(fillers)]
            return " ".join([kind, *between, "pack"])

        for number in range(runs):
            kind = "rush" if number % 3 == 0 else "plain"
            story.run(f"a{number % 7}", f"{begun(kind)} {ways[kind]}")
        for kind in [*ways] * 10:
            assert story.steps(begun(kind))[0] == ways[kind]

    @pytest.mark.parametrize("between", [1, 4, 7, 40])
    def test_an_early_step_decides_before_a_common_stretch(self, story, between):
        middle = " ".join(f"m{number}" for number in range(between))
        story.runs(12, f"plain {middle} post")
        story.runs(6, f"rush {middle} courier")
        assert story.steps(f"rush {middle}")[0] == "courier"
        assert story.steps(f"plain {middle}")[0] == "post"

    def test_the_order_of_the_same_steps_decides(self, story):
        story.runs(10, "pay ship note close")
        story.runs(6, "ship pay note remind")
        assert story.steps("ship pay note")[0] == "remind"

    def test_how_often_a_step_was_done_decides(self, story):
        story.runs(8, "call wait call wait call escalate")
        assert story.steps("call wait call")[0] == "wait"
        assert story.steps("call wait call wait call")[0] == "escalate"

    def test_whoever_did_them_and_in_whichever_role(self, story):
        for number in range(18):
            first, last = ("rush", "courier") if number % 3 == 0 else ("plain", "post")
            who = {"uow_id": f"r{number}", "user_id": f"a{number % 5}"}
            story.take(f"bo:{first}", role_id="seller", **who)
            story.take(f"cy:pack di:{last}", role_id="packer", **who)
            story.end(**who)
        story.take("ed:rush", uow_id="new", user_id="gus", role_id="seller")
        assert story.steps("flo:pack", uow_id="new", role_id="driver")[0] == "courier"

    def test_steps_with_no_role_count(self, story):
        story.runs(6, "read check pay", role_id=None)
        story.take("read", uow_id="new", user_id="gus")
        assert story.steps(uow_id="new") == ["check"]

    def test_a_step_that_nobody_has_taken_is_passed_over(self, story):
        story.runs(6, "read check pay")
        assert story.steps("read sneeze") == ["check"]
        assert story.steps("sneeze") == []

    @pytest.mark.parametrize("length", [126, 127, 128, 129, 250])
    def test_a_long_run_is_followed_across_its_pieces(self, story, length):
        path = " ".join(f"s{number}" for number in range(length))
        story.runs(2, f"{path} sign=approve pay")
        story.runs(1, f"{path} sign=reject mend")
        story.runs(1, f"{path}! undo")
        assert story.steps(path) == ["sign"]
        assert story.steps(f"{path}!") == ["undo"]
        assert story.steps(f"{path} sign=reject") == ["mend"]

    def test_a_run_longer_than_an_example_is_still_advised(self, story):
        story.runs(1, "ask answer " * 200)
        assert story.steps("ask answer " * 300 + "ask") == ["answer"]


class TestByHowTheLastEnded:
    @pytest.fixture(params=[1, 5])
    def story(self, request):
        story = Guided()
        story.runs(30, "pay ship sign=approve file")
        story.runs(request.param, "pay! refund", status="FAILED")
        story.runs(request.param, "pay ship sign=reject mend")
        return story

    def test_failed(self, story):
        assert [(one["step"], one["success_rate"]) for one in story.next("pay!")] == [("refund", 0)]
        assert story.steps("pay") == ["ship"]

    def test_retried_and_then_completed(self, story):
        assert story.steps("pay!!") == ["ship"]
        before = story.next("pay")[0]["support"]
        story.runs(3, "pay!! ship")
        assert story.next("pay")[0]["support"] == before + 3
        assert story.steps("pay!") == ["refund"]

    def test_completed_after_a_failure_with_no_new_start(self, story):
        story.take("pay!", uow_id="new", user_id="gus")
        story.completed("pay", uow_id="new", user_id="gus")
        assert story.steps(uow_id="new") == ["ship"]

    def test_a_failure_that_names_its_attempt(self, story):
        who = {"uow_id": "new", "user_id": "gus"}
        story.started("pay", attempt=1, **who)
        story.failed("pay", "500", attempt=1, **who)
        story.started("pay", attempt=2, **who)
        story.failed("pay", "500", attempt=2, **who)
        assert story.steps(uow_id="new") == ["refund"]

    def test_rejected(self, story):
        assert story.steps("pay ship sign=reject") == ["mend"]
        assert story.steps("pay ship sign=approve", user="hal") == ["file"]


class TestByTheActor:
    @pytest.mark.parametrize("own", [3, 8, 40])
    def test_a_habit_of_ones_own_comes_first(self, story, own):
        for _ in range(own):
            story.runs(4, "read check")
            story.run("vi", "read call")
        assert story.steps("read", user="vi")[0] == "call"
        assert story.steps("read", user="a1")[0] == story.steps("read")[0] == "check"

    def test_actors_of_one_user_are_told_apart(self, story):
        for _ in range(8):
            story.run("engine", "bo:read bo:check")
            story.run("engine", "cy:read cy:call")
        assert story.steps("read", user="engine", actor_id="bo")[0] == "check"
        assert story.steps("read", user="engine", actor_id="cy")[0] == "call"

    def test_one_who_takes_over_is_told_their_own_part(self, story):
        story.runs(12, "bo:read cy:check")
        story.runs(6, "bo:read di:audit")
        assert story.steps("bo:read", actor_id="di")[0] == "audit"
        assert story.steps("bo:read", actor_id="cy")[0] == "check"


class TestByTheAttributes:
    @pytest.mark.parametrize("runs", [12, 24, 300])
    @pytest.mark.parametrize(
        ("rare", "usual", "asked"),
        [
            ("eu", "us", "eu"),
            (True, False, "true"),
            (7, 8, "7"),
            ("7", "8", 7.0),
            ("007", 7, "007"),
        ],
    )
    def test_a_label(self, story, runs, rare, usual, asked):
        dice = random.Random(runs)
        for number in range(runs):
            kind, step = (rare, "vat") if number % 3 == 0 else (usual, "pay")
            attributes = {"kind": kind, "noise": dice.choice("xyz"), "id": f"n{number}"}
            story.run(f"a{number % 5}", f"read {step}", attributes=attributes)
        assert story.steps("read", attributes={"kind": asked, "noise": "x"})[0] == "vat"
        assert story.steps("read", attributes={"kind": usual})[0] == "pay"
        assert story.steps("read")[0] == "pay"

    @pytest.mark.parametrize("runs", [30, 400])
    @pytest.mark.parametrize("spelled", [int, str])
    def test_a_number_that_never_repeats(self, story, runs, spelled):
        for number in range(runs):
            amount = number * 7919 % 14_000
            step = "director" if amount > 10_000 else "skim" if amount < 3000 else "pay"
            story.run(f"a{number % 6}", f"read {step}", attributes={"amount": spelled(amount)})
        firsts = [story.steps("read", attributes={"amount": n})[0] for n in (1500, 6500, 12_000)]
        assert firsts == ["skim", "pay", "director"]

    @pytest.mark.parametrize(("amount", "step"), [(-5, "pay"), (10**6, "director")])
    def test_a_number_beyond_all_that_were_seen(self, story, amount, step):
        for number in range(90):
            way = "director" if number >= 60 else "pay"
            story.run(f"a{number % 6}", f"read {way}", attributes={"amount": number * 100})
        assert story.steps("read", attributes={"amount": amount})[0] == step

    def test_two_together(self, story):
        for number in range(120):
            region, is_new = "eu" if number % 2 else "us", number % 3 == 0
            step = "vet" if region == "eu" and is_new else "pay"
            story.run(f"a{number % 5}", f"read {step}", attributes={"in": region, "new": is_new})
        assert story.steps("read", attributes={"in": "eu", "new": True})[0] == "vet"
        assert story.steps("read", attributes={"in": "us", "new": True})[0] == "pay"
        assert story.steps("read", attributes={"in": "eu", "new": False})[0] == "pay"

    def test_the_number_that_an_approval_was_bound_by(self, story):
        for number in range(60):
            step = "audit" if number % 3 == 0 else "pay"
            amount = number + 1000 * (step == "audit")
            story.run(f"a{number % 5}", f"sign=approve {step}", amount=amount)
        assert story.steps("sign=approve", amount=1030)[0] == "audit"
        assert story.steps("sign=approve", amount=30, user="hal")[0] == "pay"

    def test_those_of_a_checkout_are_kept_for_later_checkouts_and_the_ending(self, story):
        for number in range(24):
            kind, step = ("eu", "vat") if number % 3 == 0 else ("us", "pay")
            who = {"user": f"a{number % 5}", "uow_id": f"r{number}"}
            story.view(attributes={"kind": kind}, **who)
            story.run(path=f"read {step}", **who)
        story.view(uow_id="new", attributes={"kind": "eu"})
        assert story.steps("read", uow_id="new")[0] == "vat"
        assert story.steps(uow_id="new", attributes={"kind": "us"})[0] == "pay"
        assert story.next(uow_id="new", attributes={"kind": None}) == story.next("read")
