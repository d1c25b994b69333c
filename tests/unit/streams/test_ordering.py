import orjson
import pytest
from aiokafka import ConsumerRecord
from hypothesis import given, settings
from hypothesis import strategies as st

from habitus.engine.ordering import bisect_batch, in_order, read_record
from habitus.engine.records import LaneBatch, LogRecord, count_records
from habitus.engine.topics import DEFAULT_TIME, Topics
from habitus.schemas.partitions import Lane
from habitus.schemas.policy import Policy
from habitus.streams.watermark import WatermarkMerge

TOPICS, POLICY = Topics("h."), Policy()
STARTED, FAILED, ENDED = "h.step-started", "h.step-failed", "h.uow-completed"


class Log(dict):
    """One partition of each topic."""

    def __init__(self):
        super().__init__({topic: [] for topic in (STARTED, FAILED, ENDED)})

    def append(self, topic, timestamp, event_id, user="ada", sequence=None, time=0):
        event = {"id": event_id, "user_id": user, "uow_id": "u", "time": time}
        event |= {"step": {"id": "a"}, "error": {}, "status": "FAILED"}
        headers = [] if sequence is None else [("habitus-seq", b"%d" % sequence)]
        offset, value = len(self[topic]), orjson.dumps(event)
        self[topic].append(
            ConsumerRecord(topic, 0, offset, timestamp, 1, None, value, None, 0, 0, headers)
        )

    def ends(self):
        return {topic: len(records) for topic, records in self.items()}

    def order(self):
        return ids(LaneBatch({topic: records for topic, records in self.items() if records}, {}))


def ids(cut):
    return [arrival.event.id for arrival in in_order(cut, TOPICS, POLICY)] if cut else []


def test_ties_go_by_sequence_then_time_then_type():
    for extra, wanted in [
        ([{}, {}], ["start", "end"]),
        ([{"time": 1}, {"time": 2}], ["end", "start"]),
        ([{"time": 2, "sequence": 1}, {"time": 1, "sequence": 2}], ["end", "start"]),
    ]:
        log = Log()
        log.append(ENDED, 5, "end", **extra[0])
        log.append(STARTED, 5, "start", **extra[1])
        assert log.order() == wanted


def test_offsets_rule_within_a_topic_even_if_the_clock_steps_back():
    log = Log()
    for timestamp, event_id, time in [(9, "a", 3), (4, "b", 2), (9, "c", 1)]:
        log.append(STARTED, timestamp, event_id, time=time)
    log.append(ENDED, 10, "end")
    assert log.order() == ["a", "b", "c", "end"]


def test_another_users_record_does_not_upset_a_tie():
    log = Log()
    log.append(STARTED, 5, "other", user="bo", time=9)
    log.append(STARTED, 5, "start", time=1)
    log.append(ENDED, 5, "end", time=2)
    assert log.order() == ["other", "start", "end"]


def test_an_unfetched_topic_holds_the_others_back_and_an_idle_one_does_not():
    log = Log()
    log.append(STARTED, 1, "start")
    log.append(ENDED, 2, "end")
    merge = WatermarkMerge(dict.fromkeys(log, 0), limit=10)
    merge.add(ENDED, log[ENDED], 1)
    assert merge.take(log.ends()) is None
    merge.add(STARTED, log[STARTED], 1)
    assert ids(merge.take(log.ends())) == ["start", "end"]


def test_topics_that_take_turns_at_being_behind_hold_nothing_back_for_long():
    log = Log()
    log.append(STARTED, 1, "first")
    log.append(STARTED, 2, "second")
    merge = WatermarkMerge(dict.fromkeys(log, 0), limit=10)
    merge.add(STARTED, log[STARTED], 2)
    log.append(FAILED, 3, "third")
    assert merge.take(log.ends()) is None
    merge.add(FAILED, log[FAILED], 1)
    log.append(ENDED, 4, "fourth")
    assert ids(merge.take(log.ends())) == ["first", "second"]


TOPIC = st.sampled_from([STARTED, FAILED, ENDED])
APPEND = st.tuples(
    st.just("append"), TOPIC, st.sampled_from(["ada", "bo"]), st.sampled_from([0, 0, 1])
)
FETCH = st.tuples(st.just("fetch"), TOPIC, st.integers(1, 4), st.just(0))
PROVE = st.tuples(st.just("prove"), TOPIC, st.none(), st.just(0))


@settings(max_examples=300)
@given(st.lists(APPEND | FETCH | PROVE, min_size=10, max_size=50), st.integers(1, 3))
def test_however_fetches_fall_each_user_is_read_in_the_order_acknowledged(moves, limit):
    log, now, sent, read = Log(), 0, [], []
    positions = dict.fromkeys(log, 0)
    merge, proof, ends = WatermarkMerge(positions, limit), None, {}

    def prove(topic):
        """The topics' ends are read one at a time, with other moves in between."""
        nonlocal proof, ends
        if proof := proof or merge.ask():
            ends.setdefault(topic, len(log[topic]))
            if len(ends) == len(log):
                proof.ends, proof, ends = ends, None, {}

    def fetch(topic, count):
        if topic not in merge.full_topics():
            records = log[topic][positions[topic] :][:count]
            positions[topic] += len(records)
            merge.add(topic, records, positions[topic])
        read.extend(ids(merge.take()))

    for move, topic, what, pause in moves:
        if move == "fetch":
            fetch(topic, what)
        elif move == "prove":
            for one in [topic] if proof is None else log:
                prove(one)
        else:
            now += pause
            sent.append(f"{what}{len(sent)}")
            log.append(topic, now, sent[-1], user=what, sequence=len(sent))
    for topic in list(log) * len(moves):
        prove(topic)
        fetch(topic, 2)
    for user in ("ada", "bo"):
        assert [i for i in read if i.startswith(user)] == [i for i in sent if i.startswith(user)]


@given(
    st.lists(
        st.tuples(TOPIC, st.sampled_from(["ada", "bo", None]), st.booleans()),
        min_size=2,
        max_size=20,
    )
)
def test_halving_down_to_single_records_keeps_the_order_and_leaves_no_gap(appends):
    log, now, lane = Log(), 0, Lane("user", 0)
    for number, (topic, user, pause) in enumerate(appends):
        now += pause
        log.append(topic, now, f"{user}{number}", user=user, sequence=number)
        if user is None:
            log[topic][-1].value = None

    def singly(batches):
        if count_records(batches) == 1:
            return [batches[lane]]
        return [cut for half in bisect_batch(batches, TOPICS, POLICY) for cut in singly(half)]

    batches = singly(
        {lane: LaneBatch({topic: some for topic, some in log.items() if some}, log.ends())}
    )
    assert [sum(cut.offsets.values()) for cut in batches] == list(range(1, len(appends) + 1))
    read = [event_id for cut in batches for event_id in ids(cut)]
    assert sorted(read) == sorted(log.order())
    if len(
        {timestamp for some in log.values() for timestamp in (r.timestamp for r in some)}
    ) == len(appends):
        assert read == log.order()


def test_a_topic_that_is_held_back_is_paused_by_its_bytes_too():
    log = Log()
    for timestamp in range(10):
        log.append(ENDED, timestamp, "large")
        log[ENDED][-1].serialized_value_size = 1_000_000
    merge = WatermarkMerge(dict.fromkeys(log, 0), limit=2000)
    merge.add(ENDED, log[ENDED], 10)
    assert merge.full_topics() == [ENDED]


def started(**fields):
    return orjson.dumps({"id": "e", "user_id": "ada", "uow_id": "u", "step": {"id": "a"}, **fields})


@pytest.mark.parametrize(
    ("value", "headers"),
    [
        (started(time="2026-03-02T10:00:00.5+01:00"), [("habitus-seq", b"1")]),
        (started(), [(DEFAULT_TIME, b"1772445600000")]),
        (started(), [("ce_specversion", b"1.0"), ("ce_id", b"other")]),
        (started(Time=1772445600), []),
        (started(time="yesterday"), []),
        (started(data="\0"), []),
        (started(data=7).replace(b"7", b"7" * 30), []),
        (started(data=7).replace(b"7", b"[" * 5000 + b"]" * 5000), []),
        (started(data="x" * POLICY.max_event_bytes), []),
        (b" ", []),
        (None, []),
    ],
    ids=lambda _: "",
)
def test_a_record_is_decoded_among_others_as_it_is_alone(value, headers):
    def essence(decoded):
        return decoded.event, decoded.refusal and decoded.refusal.detail

    records = [LogRecord(STARTED, 0, offset, 5, started()) for offset in range(3)]
    records[1] = LogRecord(STARTED, 0, 1, 5, value, None, headers)
    alone = filter(None, (read_record(record, TOPICS, POLICY) for record in records))
    together = in_order(LaneBatch({STARTED: records}, {}), TOPICS, POLICY)
    assert list(map(essence, together)) == list(map(essence, alone))
