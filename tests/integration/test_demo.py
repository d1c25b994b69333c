"""The demo, as the README shows it."""

import json
import shlex
from pathlib import Path


def test_the_demo_prints_what_the_readme_shows_and_leaves_its_outage_to_look_at(live):
    done = live.deployment.command("demo")
    assert "quarantined in 5 playbooks and the blueprint" in done.stdout
    assert done.stdout in (Path(__file__).parents[2] / "README.md").read_text()

    file = shlex.split(done.stderr.splitlines()[-1])[-1]
    shown = live.deployment.command("dependencies", "show", "vendor", "--json", "--database", file)
    most_held = max(minute["most_held"] for minute in json.loads(shown.stdout)["history"])
    assert f" {most_held:,} steps wait" in done.stdout
