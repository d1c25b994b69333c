"""With habitus, a random program is never worse off than without it."""

import json

from tests.support.programs import harms
from tests.support.released import run_released

PROGRAMS = 60


def test_what_habitus_learns_repeats_no_write_changes_no_result_and_multiplies_no_retries():
    found = {seed: harms(seed) for seed in range(PROGRAMS)}
    recovered = sum(counts.pop("recovered", 0) for counts in found.values())
    assert {seed: counts for seed, counts in found.items() if counts} == {}
    assert recovered > PROGRAMS / 2  # doing nothing would do no harm either


def test_version_1_does_each_of_those_harms(tmp_path):
    done = run_released(tmp_path, "-m", "tests.support.programs", 15)
    assert json.loads(done.stdout).keys() >= {"repeated write", "changed result", "too many calls"}
