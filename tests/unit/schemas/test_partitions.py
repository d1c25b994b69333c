import subprocess
import sys

from aiokafka.partitioner import DefaultPartitioner
from hypothesis import given
from hypothesis import strategies as st

from habitus.schemas.partitions import partition_of


@given(st.text(max_size=300), st.integers(1, 64) | st.just(2**31))
def test_a_key_is_placed_where_aiokafka_places_it(key, count):
    partitions = range(count)
    assert partition_of(key, count) == DefaultPartitioner()(key.encode(), partitions, partitions)


def test_the_core_loads_no_kafka_client():
    program = "import sys, habitus.memory.core; assert 'aiokafka' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
