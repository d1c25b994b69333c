"""A log that names no actor has guidance, and says nothing of who shares what."""

import json
from pathlib import Path

import pytest

from habitus.cli.main import run

SAMPLE = Path(__file__).parents[3] / "examples" / "logs" / "refunds.csv"


def without_actors(folder, is_blank=False):
    header, *rows = (line.split(",") for line in SAMPLE.read_text(encoding="utf-8").splitlines())
    at = header.index("Resource")
    cut = [[*row[:at], *[""] * is_blank, *row[at + 1 :]] for row in (header, *rows)]
    cut[0] = header if is_blank else cut[0]
    (folder / "log.csv").write_text("\n".join(map(",".join, [*cut, ["Total", "272"]])), "utf-8")
    return folder / "log.csv"


@pytest.fixture
def learn(capsys):
    def learn(*arguments):
        assert run(["learn", *map(str, arguments)]) == 0
        return capsys.readouterr()

    return learn


@pytest.mark.parametrize("is_blank", [False, True])
def test_it_has_the_map_and_the_thresholds_but_no_paths(learn, tmp_path, is_blank):
    said = learn(without_actors(tmp_path, is_blank), "--json")
    report, known = json.loads(said.out), json.loads(learn(SAMPLE, "--json").out)
    for part in ("process_map", "conditions"):
        assert report["guidance"][part] == known["guidance"][part] != []
    assert (report["harvested"], report["promoted"], report["coverage"]["paths"]) == (0, [], 0)
    assert "no event names an actor" in said.err


def test_neither_the_terminal_nor_the_page_counts_paths(learn, tmp_path):
    said = learn(without_actors(tmp_path), "--html", tmp_path / "page.html").out
    for text in (said, (tmp_path / "page.html").read_text(encoding="utf-8")):
        assert "names no actor" in text
        assert "romoted pattern" not in text


def test_its_events_are_in_no_role_so_they_add_no_actor_to_a_path(learn, tmp_path):
    events = list(map(json.loads, learn(without_actors(tmp_path), "--emit").out.splitlines()))
    assert {(event["user_id"], event.get("role_id")) for event in events} == {("unknown", None)}


def test_xes_needs_no_resource(learn, tmp_path):
    event = '<event><string key="concept:name" value="{}"/></event>'
    (tmp_path / "log").write_text(f"<log><trace>{event.format('a')}</trace></log>")
    assert "1 run: 1 completed" in learn(tmp_path / "log").out


def test_beside_a_file_with_actors_its_events_are_skipped(learn, tmp_path):
    said = learn(without_actors(tmp_path, is_blank=True), SAMPLE, "--json")
    assert "Skipped 272 events with no actor" in said.err
    assert json.loads(said.out)["promoted"] == json.loads(learn(SAMPLE, "--json").out)["promoted"]
