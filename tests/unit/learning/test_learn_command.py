import json
from pathlib import Path

import pytest

from habitus.cli.main import run

SAMPLE = Path(__file__).parents[3] / "examples" / "logs" / "refunds.csv"
FIVE = ["ada", "bo", "cy", "di", "ed"]


def work(case, actor, *steps, hour=None):
    """One case of the role `desk`, done in the hour of its number, with a minute for each step."""
    hour = case if hour is None else hour
    return [
        f"c{case},{step},2025-01-01T{hour:02}:{minute:02}:00Z,{actor},desk"
        for minute, step in enumerate(steps)
    ]


def habit(*steps):
    return [row for case, actor in enumerate(FIVE) for row in work(case, actor, *steps)]


@pytest.fixture
def learn(tmp_path, capsys):
    def learn(rows, *options, status=0):
        (tmp_path / "log.csv").write_text("\n".join(["case,activity,time,resource,role", *rows]))
        assert run(["learn", str(tmp_path / "log.csv"), *map(str, options)]) == status
        output, errors = capsys.readouterr()
        return errors if status else output

    return learn


def events(text):
    return [json.loads(line) for line in text.splitlines()]


def test_five_peoples_habit_becomes_the_roles(learn):
    report = json.loads(
        learn([*habit("a", "b"), *work(6, "ada", "a", "b"), *work(7, "", "a")], "--json")
    )
    del report["coverage"], report["guidance"], report["spared"]
    assert report == {
        "cases": 7,
        "events": 13,
        "skipped": 1,
        "harvested": 5,
        "promoted": [{"role_id": "desk", "steps": ["a", "b"], "actors": 5, "executions": 6}],
    }


def test_rows_out_of_order_give_the_same_report(learn):
    rows = [row.rpartition(",")[0] for row in SAMPLE.read_text(encoding="utf-8").splitlines()[1:]]
    assert learn(sorted(rows, key=lambda row: row[::-1]), "--json") == learn(rows, "--json")


@pytest.mark.parametrize("actor", ["boss", ""])
def test_a_failed_case_teaches_nothing(learn, actor):
    rows = habit("a", "b") + work(4, actor, "Rejected again")
    report = json.loads(learn(rows, "--json", "--failed", "Reject|Deny"))
    assert (report["harvested"], report["promoted"]) == (4, [])


def test_only_work_begun_after_a_promotion_is_covered_by_it(learn):
    begun_too_early = [*work(5, "fay", "a", hour=0), *work(5, "fay", "b")]
    veteran = [row for case in range(6, 11) for row in work(case, "ada", "a", "b")]
    rows = habit("a", "b") + begun_too_early + veteran + work(11, "gus", "b", "a")
    coverage = json.loads(learn(rows, "--json"))["coverage"]
    assert coverage["paths"] == 12
    assert coverage["later"] == {"covered": 5, "of": 6}
    assert coverage["newcomers"] == {"covered": 4, "of": 5}


def test_the_report_reads_as_a_table_of_paths(learn):
    text = learn(habit("Check it", "Pay", "Pay") + work(6, "fay", "Check it", "Pay", "Pay"))
    assert "Learned 6 personal entries and 1 promoted pattern in 1 role." in text
    assert "desk: later work covered 100% (1 of 1), newcomers 100% (1 of 1)" in text
    assert "6           6  Check it > Pay (x2)" in text


def test_a_report_with_no_promotion_says_what_one_takes(learn):
    assert "when 5 actors" in " ".join(learn(work(1, "ada", "a", "b")).split())


def test_the_page_draws_the_paths_and_escapes_their_names(learn, tmp_path):
    learn(habit("<script>", "R&D"), "--html", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<title>&lt;script&gt; → R&amp;D: 5</title>" in page
    assert "<script" not in page
    assert "://" not in page


def test_events_come_in_order_of_time_and_then_of_the_file(learn):
    rows = work(2, "bo", "late") + work(1, "ada", "z") + work(1, "cy", "y", "x")
    emitted = events(learn(rows, "--emit", "--tenant", "acme"))
    assert [(e["user_id"], e.get("actor_id"), e.get("step") or e["status"]) for e in emitted] == [
        ("ada", "ada", {"id": "z"}),
        ("ada", "cy", {"id": "y"}),
        ("ada", "cy", {"id": "x"}),
        ("ada", None, "COMPLETED"),
        ("bo", "bo", {"id": "late"}),
        ("bo", None, "COMPLETED"),
    ]
    assert {event["tenant"] for event in emitted} == {"acme"}


def test_a_case_keeps_its_ids_in_a_longer_log_and_shares_none_with_its_namesake(learn):
    def ids(rows):
        return {e[key] for e in events(learn(rows, "--emit")) for key in ("id", "uow_id")}

    first = work(1, "ada", "a", "b")
    assert ids(first) < ids(work(0, "bo", "c") + first)
    assert not ids(first) & ids(work(1, "ada", "a", "c"))


def test_simulate_learns_the_same_from_the_emitted_events_even_twice(learn, tmp_path, capsys):
    (tmp_path / "events.jsonl").write_text(learn(habit("a", "b"), "--emit") * 2)
    assert run(["simulate", "--strict", str(tmp_path / "events.jsonl")]) == 0
    changes = [output.get("change") for output in events(capsys.readouterr().out)]
    assert list(filter(None, changes)) == ["harvested"] * 5 + ["promoted"]


@pytest.mark.parametrize(
    ("actor", "options", "message"),
    [
        ("ada", ["--failed", "("], "--failed is not a regular expression"),
        ("ada", ["--emit", "--publish"], "cannot go with --publish"),
        ("ada", ["--html", "no/such/report.html"], "a directory that exists"),
        pytest.param("x" * 300, [], "the case 'c1' cannot be learned", id="long name"),
    ],
)
def test_bad_usage_exits_2_with_its_cause(learn, actor, options, message):
    assert message in learn(work(1, actor, "a"), *options, status=2)


def test_the_page_never_overwrites_the_log(learn, tmp_path):
    assert "overwrite" in learn(habit("a", "b"), "--html", tmp_path / "log.csv", status=2)
