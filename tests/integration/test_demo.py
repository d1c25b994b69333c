"""The demo, as the README shows it."""

from pathlib import Path


def test_the_demo_prints_what_the_readme_shows(live):
    printed = live.deployment.command("demo").stdout
    assert "quarantined in 5 playbooks and the blueprint" in printed
    assert printed in (Path(__file__).parents[2] / "README.md").read_text()
