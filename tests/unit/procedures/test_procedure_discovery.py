import random
from itertools import groupby

import pytest

from habitus.memory.procedures import discovery, trails
from habitus.memory.procedures.advice import advice
from habitus.memory.procedures.trails import PAGES, Trail
from habitus.memory.procedures.trials import guesses
from habitus.schemas.errors import Refusal
from habitus.schemas.ids import derive
from habitus.schemas.policy import Policy
from tests.support.talk import Talk, execute


def work(talk, steps, times=1, status="COMPLETED"):
    for _ in range(times):
        talk.work("ada", *steps.split(), status=status, role_id=None)


def proposals(talk, user="ada"):
    return talk.read(lambda reader: discovery.proposals(reader, user))


def chains(talk):
    return [" ".join(proposal["steps"]) for proposal in proposals(talk)]


def test_a_sequence_is_proposed_at_its_third_completion_with_its_record(talk):
    work(talk, "find edit save", 2)
    work(talk, "find edit save", status="FAILED")
    work(talk, "find edit save", 3, "CANCELLED")
    work(talk, "browse")
    work(talk, "browse find", 3, "FAILED")
    assert proposals(talk) == []
    work(talk, "login find edit save logout")
    [proposal] = proposals(talk)
    assert (proposal["steps"], proposal["support"]) == (["find", "edit", "save"], 3)
    assert (proposal["success_rate"], proposal["other_success_rate"]) == (0.75, 0.25)
    assert proposals(talk, "ben") == []


def test_parts_and_variants_of_a_proposal_are_not_proposed_beside_it(talk):
    work(talk, "a b b b c d", 6)
    work(talk, "a b c e", 3)
    work(talk, "x y", 3)
    assert chains(talk) == ["a b c d", "x y"]
    assert [proposal["repeats"] for proposal in proposals(talk)] == [["b"], []]
    assert [proposal["consistency"] for proposal in proposals(talk)] == [6 / 9, 1]


def test_a_step_that_repeats_elsewhere_in_the_run_is_no_loop_of_the_proposal(talk):
    for between in "xyz":
        work(talk, f"a a b {between} b b")
    assert [(p["steps"], p["repeats"]) for p in proposals(talk)] == [(["a", "b"], ["a"])]


def test_what_is_rare_among_many_runs_is_not_proposed(talk):
    work(talk, "a b", 3)
    work(talk, "c", 28)
    assert chains(talk) == []


def test_one_call_accepts_a_proposal_which_is_then_offered_no_more(talk):
    work(talk, "mail.search drive.upload", 3)
    [proposal] = proposals(talk)
    procedure = talk.read(lambda reader: discovery.accepted(reader, "ada", proposal["id"]))
    saved = talk.send("procedure-saved", procedure=procedure).one("procedure-changed")
    assert saved["warnings"] == []
    assert talk.say("Do a mail search and a drive upload")["action"] == "mail_search"
    assert talk.result("step_1")["action"] == "drive_upload"
    assert proposals(talk) == []
    with pytest.raises(Refusal, match="no proposal"):
        talk.read(lambda reader: discovery.accepted(reader, "ada", proposal["id"]))


def test_results_make_the_trail_only_where_no_starts_are_reported(talk):
    for n in range(3):
        for step in "ab":
            talk.completed(step, uow_id=f"results{n}", data={"x": "secret"})
            talk.started(step.upper(), uow_id=f"parallel{n}")
        for step in "AB":
            talk.completed(step, uow_id=f"parallel{n}")
        talk.end(f"results{n}")
        talk.end(f"parallel{n}")
    assert chains(talk) == ["A B", "a b"]
    assert "secret" not in talk.stored()


def test_a_procedures_own_calls_are_not_discovered(talk):
    talk.save("go", "a", "b")
    for n in "123":
        talk.started("before", uow_id=n)
        talk.say("go", n)
        for step_id in ("step_1", "step_2"):
            talk.started(step_id, uow_id=n)
            talk.result(step_id, n)
        talk.end(n)
    assert chains(talk) == []


def test_only_the_beginning_of_a_long_uow_is_kept(talk):
    work(talk, " ".join(f"s{n}" for n in range(1, 70)))
    [trail] = talk.read(lambda reader: trails.latest(reader.view("ada")))
    assert trail.steps[-1] == "s64"


def test_only_the_latest_runs_are_kept_and_not_for_ever():
    talk = Talk(discovery_window=20)
    work(talk, "old way", 40)
    work(talk, "new way", 30)
    assert [(p["steps"], p["support"]) for p in proposals(talk)] == [(["new", "way"], 20)]
    assert talk.read(lambda reader: reader.counts(PAGES)) == {"ada": 3}
    talk.later(days=91)
    talk.tick()
    assert talk.read(lambda reader: reader.counts(PAGES)) == {}


def discovered(runs):
    """Of completed runs with a letter for each call, noted as a trail notes them."""
    noted = [[call for call, row in groupby(run) for _ in list(row)[:2]] for run in runs]
    found = discovery.discover([Trail(True, steps) for steps in noted], Policy())
    return {"".join(proposal["steps"]): proposal for proposal in found}


def test_a_proposal_says_how_it_and_the_commonest_call_did_on_the_later_runs():
    proposal = discovered(["abc"] * 10 + ["abc"] * 9 + ["aba"] * 2 + ["a"] * 5)["abc"]
    assert proposal["id"] == derive("a", "b", "c")[:12]
    assert proposal["trial"] == {
        "runs": 10,  # after the eleventh of the 21 that went from a to b
        "guesses": 20,
        "right": 18,
        "commonest_call": "a",
        "commonest_right": 2,
        "chance": 0.0039,  # 8 won and none lost
    }


@pytest.mark.parametrize(
    ("runs", "wanted"),
    [
        (["abc"] * 3, ["abc"]),
        (["abc", "ax", "abc", "abc"], ["abc"]),
        (["abbbbc", "abbc", "abbbc"], ["abc"]),
        (["abc", "abbc", "abc", "abc"], ["abc"]),
        (["pabcq", "rsabc", "abctu"], ["abc"]),
        (["lab", "lxy"] * 5, ["lab", "lxy"]),
        (["lab"] * 5 + ["lxy"] * 5, ["lab", "lxy"]),
        (["mn"] * 24 + ["abc"] * 3, ["mn", "abc"]),
        (["abc"] * 2, []),
    ],
)
def test_a_handful_of_runs_is_enough_for_a_routine(runs, wanted):
    assert list(discovered(runs)) == wanted


def test_a_chain_that_only_ties_with_the_commonest_call_is_not_proposed():
    assert list(discovered(["ab", "b"] * 30 + ["xy"] * 30)) == ["xy"]


def test_a_chain_that_later_runs_have_left_is_not_proposed():
    earlier = ["abz", "z"] * 12
    assert "abz" in discovered(earlier)
    assert discovered(earlier + ["az"] * 20) == {}


def test_with_runs_enough_a_lead_that_may_be_luck_is_not_enough():
    def with_later(wins, losses):
        return discovered(["ab"] * 30 + ["az"] * losses + ["ab"] * wins + ["z", "p", "q"] * 70)

    assert with_later(wins=30, losses=24) == {}
    assert with_later(wins=30, losses=10)["ab"]["trial"]["commonest_right"] == 10


@pytest.mark.parametrize("skew", [0, 1, 2])
@pytest.mark.parametrize(("letters", "length"), [(2, 16), (3, 8), (5, 6), (12, 4), (12, 20)])
def test_calls_in_random_order_give_nothing(letters, length, skew):
    calls, weights = "abcdefghijkl"[:letters], [rank**-skew for rank in range(1, letters + 1)]
    for seed in range(12):
        rng, count = random.Random(seed), (5, 10, 25, 50)[seed % 4]
        assert discovered([rng.choices(calls, weights, k=length) for _ in range(count)]) == {}, seed


@pytest.mark.parametrize("seed", range(5))
def test_a_routine_is_found_among_random_calls(seed):
    rng = random.Random(seed)
    runs = [rng.choices("abcdefgh", k=12) for _ in range(60)]
    for run in rng.sample(runs, 20):
        run[(place := rng.randrange(12)) : place] = "XYZ"
    assert list(discovered(runs)) == ["XYZ"]


def test_a_guess_goes_by_the_longest_beginning_of_the_chain():
    assert guesses(("a", "b", "a", "c"), {"b"}, "xabbbacx") == {
        2: "b",
        3: "b",
        4: "a",
        5: "a",
        6: "c",
    }


def advised(talk, days_on=0):
    now = round(talk.now.timestamp() + days_on * 86400) * 1000
    found = talk.read(lambda reader: advice(reader, "ada", now))
    return [(one["kind"], *one["procedures"]) for one in found]


@pytest.mark.parametrize(
    ("done", "failed", "kinds"), [(6, 4, ["improve"]), (8, 2, []), (9, 1, ["feature"]), (0, 9, [])]
)
def test_a_much_used_procedure_is_to_be_improved_or_featured(talk, done, failed, kinds):
    talk.save("go", "a")
    for report in [talk.completed] * done + [talk.failed] * failed:
        talk.say("go")
        report("step_1", uow_id="chat")
    assert advised(talk) == [(kind, "go") for kind in kinds]


def test_a_long_idle_complex_procedure_is_to_be_removed_unless_another_calls_it(talk):
    talk.save("long", "a", "b", "c", "d")
    talk.save("short", "e")
    assert advised(talk, days_on=29) == []
    assert advised(talk, days_on=31) == [("remove", "long")]
    talk.save("caller", execute("long"))
    assert advised(talk, days_on=31) == []


def test_procedures_with_nearly_the_same_calls_are_to_be_merged(talk):
    talk.save("one", "a", "b", "c", "d")
    talk.save("two", "a", "b", "c", {"action": "d", "parameters": {"n": 2}})
    talk.save("other", "d", "c", "b", "a")
    assert advised(talk) == [("merge", "one", "two")]
    talk.save("two", "a", "x", "c", "d")
    assert advised(talk) == [("merge", "one", "two")]
