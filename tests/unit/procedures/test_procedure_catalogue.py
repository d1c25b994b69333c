from habitus.memory.procedures import catalogue
from tests.support.talk import call, written


def publish(talk, name, *steps, user_id="ada", refusable=False, **fields):
    procedure = written(name, *steps, **fields)
    return talk.send(
        "procedure-published", procedure=procedure, user_id=user_id, refusable=refusable
    )


def found(talk, *arguments):
    listings = talk.read(lambda reader: catalogue.search(reader, *arguments))
    return [(listing["name"], listing["votes"]) for listing in listings]


def test_the_catalogue_is_searched_by_words_and_category_within_its_tenant(talk):
    publish(talk, "Release", "tag_commit", description="Ships a build", category="Ops")
    publish(talk, "Triage", "label_issue", examples=["sort the build failures"])
    assert found(talk, "BUILD") == [("Release", 0), ("Triage", 0)]
    assert found(talk, "build tag") == found(talk, "", "ops") == [("Release", 0)]
    assert talk.simulator.read("other", catalogue.search) == []


def test_each_user_has_one_vote_and_the_best_liked_comes_first(talk):
    publish(talk, "a", "x")
    publish(talk, "b", "x")
    for user, vote in [("ben", 1), ("ben", 1), ("chi", 1), ("di", -1), ("di", 0)]:
        talk.send("procedure-voted", name="b", user_id=user, vote=vote)
    assert found(talk) == [("b", 2), ("a", 0)]
    talk.send("procedure-voted", name="b", user_id="ben", vote=-1)
    assert found(talk) == [("a", 0), ("b", 0)]
    assert talk.send("procedure-voted", name="c", refusable=True).refusal["reason"] == "not_found"


def test_only_its_author_replaces_or_withdraws_a_listing(talk):
    publish(talk, "a", "x")
    talk.send("procedure-voted", name="a", user_id="ben")
    assert (
        "belongs to ada" in publish(talk, "a", "y", user_id="ben", refusable=True).refusal["detail"]
    )
    assert talk.send("procedure-withdrawn", name="a", user_id="ben", refusable=True).refusal
    publish(talk, "a", "z")
    listing = talk.read(lambda reader: catalogue.listing_named(reader, "a"))
    assert (listing["version"], listing["votes"]) == (2, 1)
    talk.send("procedure-withdrawn", name="a")
    assert "catalogue" not in talk.stored()


def test_a_broken_procedure_is_not_published(talk):
    refused = publish(talk, "a", call("x", id="step_2.id"), refusable=True)
    assert refused.refusal["reason"] == "invalid_procedure"


def test_a_clone_runs_for_its_new_owner_and_outlives_the_listing(talk):
    publish(talk, "go", "x")
    assert talk.say("go", user_id="ben")["status"] == "no_match"
    listing = talk.read(lambda reader: catalogue.listing_named(reader, "go"))
    talk.send("procedure-saved", procedure=listing["procedure"], user_id="ben")
    talk.send("procedure-withdrawn", name="go")
    assert talk.say("go", user_id="ben")["action"] == "x"
