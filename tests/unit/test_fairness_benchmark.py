"""The fairness benchmark owes each scene just what the core gives, and notices anything else."""

import pytest

from benchmarks.fairness.scenes import SCENES, Script
from benchmarks.speed.check import BenchmarkError
from habitus.engine.simulator import Simulator
from habitus.memory.roles.records import ENTRIES


@pytest.mark.parametrize("name", SCENES)
def test_a_scene_accepts_the_simulators_outputs_and_no_others(name):
    scene, simulator = SCENES[name](Script(), 30), Simulator()
    *_, caused = map(simulator.send, scene.script.events)
    outputs = [
        output for output in caused if output["type"] not in ("rule-changed", "dependency-changed")
    ]
    entries = len(simulator.read("default", lambda reader: reader.rows(ENTRIES)))
    scene.check(outputs + outputs, entries)
    for wrong in (outputs[1:], [*outputs, outputs[0] | {"id": "another"}]):
        with pytest.raises(BenchmarkError, match="1 outputs are missing or stray"):
            scene.check(wrong, entries)
    with pytest.raises(BenchmarkError, match="entries are left"):
        scene.check(outputs, entries + 1)
