from pathlib import Path

import yaml

PAGE = Path(__file__).parents[3] / "docs" / "procedures.md"


def test_the_manuals_example_runs_as_written(talk):
    procedure = yaml.safe_load(PAGE.read_text().split("```yaml")[1].split("```")[0])
    saved = talk.send("procedure-saved", procedure=procedure)
    assert saved.one("procedure-changed")["warnings"] == []
    assert talk.say(procedure["examples"][0])["arguments"] == {"query": "API"}
    talk.result("step_1", matches=[{"id": 1}, {"id": 2}])
    assert talk.say("2")["arguments"] == {"task_id": 2}
    assert talk.result("step_3", status="done")["status"] == "done"
