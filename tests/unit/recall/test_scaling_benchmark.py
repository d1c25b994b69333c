import pytest

from benchmarks.recall_scaling import histories
from benchmarks.recall_scaling.stores import Simulated
from benchmarks.speed.check import BenchmarkError
from habitus.engine.simulator import Simulator


async def test_the_benchmark_tells_a_right_answer_from_a_wrong_one():
    history = await histories.make(Simulator(), 200, None)
    asker = Simulated(history, None).asker
    first, second = history.queries["three common words"][:2]
    reply = (await asker.ask(first)).reply
    assert history.agreement("empty", first, reply) == 1
    assert history.agreement("empty", second, reply) < 0.8
    with pytest.raises(BenchmarkError, match="9 memories"):
        history.agreement("empty", first, reply.model_copy(update={"memories": reply.memories[1:]}))
