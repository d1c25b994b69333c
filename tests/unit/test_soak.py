"""The soak's load in the simulator, where years take seconds."""

from collections import Counter

from benchmarks.soak.growth import judge
from benchmarks.soak.load import Load
from habitus.memory.simulator import Simulator
from habitus.schemas.policy import Policy


def growing(events, years, **policy):
    load, simulator, samples = Load(events, years, regulars=4), Simulator(Policy(**policy)), []
    for event in load.prelude():
        simulator.send(event)
    for _ in range(30):
        for event in load.take(events // 30):
            simulator.send(event)
        samples.append(sample := Counter())
        for (kind, *_), bodies in simulator.rows().items():
            sample[f"rows {kind}"] += len(bodies)
            sample[f"bytes {kind}"] += sum(map(len, bodies.values()))
    return {name for name, verdict in judge(samples).items() if verdict["grows"]}


def test_no_kind_of_row_grows_over_the_years():
    assert growing(20_000, years=5) == set()


def test_rows_that_are_never_forgotten_are_noticed():
    assert "rows uow" in growing(3000, years=1, uow_retention_days=100_000)
