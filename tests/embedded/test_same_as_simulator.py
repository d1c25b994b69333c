"""A file gives the simulator's outputs and state, however it is written to."""

import json
import random

import pytest

from habitus.engine.publishing import Outgoing
from habitus.schemas.catalog import EVENT_TYPES
from tests.support.embedded import FileDeployment
from tests.support.mixture import THRESHOLDS, comparable, mixture, rows_of, simulated


@pytest.fixture
def deployment(tmp_path):
    return FileDeployment(tmp_path, **THRESHOLDS)


@pytest.mark.parametrize(
    ("seed", "writers", "sizes"), [(1, 1, [1000]), (2, 3, [1, 1, 2, 7]), (3, 2, [1, 5, 40])]
)
def test_under_any_batching_and_with_writers_taking_turns(
    deployment, open_story, seed, writers, sizes
):
    dice, events = random.Random(seed), [Outgoing.of(raw) for raw in mixture(seed)]
    turns = [open_story(clock_enabled=False, cache_rows=rows) for rows in (10**5, 5, 50)[:writers]]
    applied = []
    while (done := len(applied)) < len(events):
        applied += dice.choice(turns).writer.apply(events[done : done + dice.choice(sizes)])

    outputs, rows = simulated(seed)
    assert [comparable(one.outcome.outputs) for one in applied] == outputs
    assert rows_of(deployment) == rows
    assert any(one.outcome.repeat for one in applied) and any(one.is_erasure for one in applied)
    assert {Outgoing.of(raw).type for raw in mixture(seed)} >= set(EVENT_TYPES)


def test_the_log_holds_the_outputs_that_the_caller_was_given(deployment):
    events = [Outgoing.of(raw) for raw in mixture(1) if b"user-erased" not in raw]
    outcomes = deployment.connected(lambda session: session.backend.publisher.apply(events))
    logged = deployment.sql(
        "SELECT value FROM log WHERE topic <> 'habitus.events' ORDER BY position"
    )
    assert [json.loads(value) for (value,) in logged] == [o for c in outcomes for o in c.outputs]
