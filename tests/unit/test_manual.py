"""The manual's examples, run as they are printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from habitus.memory.rules import types
from tests.support.story import Story

ROOT = Path(__file__).parents[2]


def python_in(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_first_example_needs_no_service_and_asks_once(tmp_path):
    program = [sys.executable, "-c", python_in("README.md")[0]]
    variables = {name: value for name, value in os.environ.items() if "HABITUS_" not in name}

    def run(typed):
        options = {"cwd": tmp_path, "env": variables | {"HABITUS_HOME": str(tmp_path)}}
        done = subprocess.run(program, input=typed, capture_output=True, text=True, **options)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    first = run("y\n")
    assert first.startswith("Approve bank_refund?") and first.endswith("Refunded 20 for A-17\n")
    assert run("") == "Refunded 20 for A-17\n"


def test_a_rule_type_is_a_class_and_a_line_in_a_table(monkeypatch):
    rule_type, story = python_in("docs/architecture.md")
    names = dict(vars(types))
    exec(rule_type, names)
    with pytest.raises(AssertionError, match="rule_type"):
        exec(story, {"Story": Story})
    monkeypatch.setitem(types.RULE_TYPES, "give_up", names["GiveUp"])
    exec(story, {"Story": Story})


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`(\w+/[\w/]+\.(?:py|yaml))`", (ROOT / "docs/architecture.md").read_text())
    assert named and [path for path in named if not (ROOT / path).exists()] == []
