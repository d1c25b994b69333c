from tests.support.rules import on_step, stored_text


def cache(story, status="active", **params):
    story.rule("r", "cache_result", on_step("fetch*"), "cache", params, status=status)


def run(story, given, output="page", step="fetch"):
    start = story.started(step, data=given)
    story.completed(step, uow_id=start.event["uow_id"], data=output)
    return start


def test_equal_key_fields_get_the_stored_output(story):
    cache(story, cache_key_fields=["doc.id"])
    run(story, {"doc": {"id": 1}, "trace": "x"}, {"pages": 3})
    hit = story.started("fetch", data={"doc": {"id": 1}, "trace": "y"})
    assert (hit.verdict, hit.command["params"]) == ("use_cached", {"output": {"pages": 3}})
    assert story.started("fetch", data={"doc": {"id": 2}}).verdict == "proceed"
    assert story.started("fetch_all", data={"doc": {"id": 1}}).verdict == "proceed"


def test_the_default_key_is_all_of_the_data_in_any_order(story):
    cache(story)
    run(story, {"a": 1, "b": 2})
    assert story.started("fetch", data={"b": 2, "a": 1}).verdict == "use_cached"
    assert story.started("fetch", data={"a": 1, "b": 3}).verdict == "proceed"


def test_a_missing_key_field_means_no_caching(story):
    cache(story, cache_key_fields=["id"])
    assert [run(story, {}).verdict, run(story, {}).verdict] == ["proceed", "proceed"]


def test_an_output_lasts_300_seconds_however_often_it_is_used(story):
    cache(story)
    run(story, {"id": 1})
    story.later(seconds=297)
    assert run(story, {"id": 1}).verdict == "use_cached"
    assert story.started("fetch", data={"id": 1}).verdict == "proceed"


def test_a_tick_removes_an_output_whose_time_is_up(story):
    cache(story, ttl_seconds=10)
    run(story, {"id": "the-input"}, "the-output")
    assert "the-output" in stored_text(story)
    assert "the-input" not in stored_text(story)
    story.later(seconds=10)
    story.tick()
    assert "the-output" not in stored_text(story)


def test_only_a_listed_name_invalidates(story):
    cache(story, invalidate_on=["edited"])
    run(story, 1)
    story.send("cache-invalidated", name="other")
    assert run(story, 1).verdict == "use_cached"
    story.send("cache-invalidated", name="edited")
    assert run(story, 1).verdict == "proceed"


def test_deleting_the_rule_deletes_its_outputs(story):
    cache(story)
    run(story, 1, "the-output")
    story.send("rule-deleted", rule_id="r")
    assert "the-output" not in stored_text(story)


def test_in_shadow_it_reports_hits_but_stores_no_output(story):
    cache(story, "shadow")
    commands = [run(story, 1, "the-output").command for _ in range(2)]
    assert [command["shadow"][0]["verdict"] for command in commands] == ["proceed", "use_cached"]
    assert "the-output" not in stored_text(story)
    cache(story)
    assert run(story, 1).verdict == "proceed"
