"""A long made-up history with the statistics of talk, queries on it, and a stand-in for a model."""

import re
import zlib
from functools import cache, lru_cache
from itertools import islice

import numpy as np

from habitus.engine.simulator import Simulator
from habitus.memory.kernel.tables import Lane, Row
from habitus.memory.recall.bullets import NAMES_A_DATE, NAMES_A_SPEAKER, compose
from habitus.memory.recall.records import MEMORIES, PLACES, PROFILES
from habitus.memory.recall.words import terms
from habitus.schemas.recall import Effect
from habitus.schemas.times import DAY, parse_time, to_datetime
from tests.support.recall_story import made_up_words

START = parse_time("2022-01-01T00:00:00Z")
_WORDS, _TOPICS, _TOPIC_WORDS = 50_000, 2000, 30
_TURNS_A_CONVERSATION, _TURNS_A_DAY = 20, 200
_VOICES = (("user", "Ann"), ("assistant", "Bob"))

# As evolve learns them on LoCoMo, and a filter.
PLAYBOOK = [
    compose(NAMES_A_SPEAKER, Effect(kind="boost", target="named_speaker", weight=0.6)),
    compose(NAMES_A_DATE, Effect(kind="period", target="named", weight=0.8)),
    compose((), Effect(kind="boost", target="long", weight=0.8)),
    compose((), Effect(kind="boost", target="dated", weight=0.2)),
    compose((), Effect(kind="widen", target="reply", weight=0.4)),
    compose((), Effect(kind="widen", target="next", value="2", weight=0.2)),
    compose((), Effect(kind="widen", target="passage", weight=0.4)),
    compose((), Effect(kind="widen", target="conversation", weight=0.3)),
    compose((), Effect(kind="filter", target="label", value="mode=small talk")),
]


@cache
def vocabulary():
    return made_up_words(_WORDS, seed=7)


def turns(count):
    """A shorter history is the start of a longer one.

    Two words in three follow Zipf's law over 50,000, and the third is of the conversation's topic.
    The commonest is in over a quarter of the turns, whose lengths are log-normal about 11 words.
    """
    rng, words = np.random.default_rng(0), vocabulary()
    shares = np.cumsum(1 / (np.arange(_WORDS) + 2.7))
    topics = rng.integers(200, _WORDS, (_TOPICS, _TOPIC_WORDS))
    for place in range(count):
        if place % _TURNS_A_CONVERSATION == 0:
            topic = topics[rng.integers(_TOPICS)]
        length = int(rng.lognormal(2.4, 0.6)) + 1
        general = np.searchsorted(shares, rng.random(length) * shares[-1])
        ranks = np.where(rng.random(length) < 1 / 3, rng.choice(topic, length), general)
        role, speaker = _VOICES[place % 2]
        yield {
            "id": f"m{place}",
            "type": "conversation-turn",
            "user_id": "ada",
            "time": START + place * DAY // _TURNS_A_DAY,
            "conversation_id": f"c{place // _TURNS_A_CONVERSATION}",
            "role": role,
            "speaker": speaker,
            "text": " ".join(words[rank] for rank in ranks) + ".?"[int(rng.random() < 0.2)],
            "context": {"mode": "small talk" if rng.random() < 0.1 else "work"},
        }


def queries(history, count):
    """By kind, so many of each. Those about a turn may be about any, however old."""
    rng, common = np.random.default_rng(1), vocabulary()[:100]
    told = (history[at] for at in rng.permutation(len(history)))
    told = (turn for turn in told if len(set(terms(turn["text"]))) >= 4)

    def about(turn):
        said = [word for word in dict.fromkeys(turn["text"][:-1].split()) if terms(word)]
        return " ".join(rng.permutation(said)[:4])

    def with_speaker_and_month(turn):
        return f"{turn['speaker']} in {to_datetime(turn['time']):%B %Y}: {about(turn)}"

    return {
        "four words of a turn": [about(turn) for turn in islice(told, count)],
        "with speaker and month": [with_speaker_and_month(turn) for turn in islice(told, count)],
        "one common word": [str(rng.choice(common)) for _ in range(count)],
        "three common words": [" ".join(rng.choice(common, 3, False)) for _ in range(count)],
    }


def rows_in(simulator):
    """Each is an address and a body."""
    buckets = simulator.rows().items()
    return [((*bucket, key), body) for bucket, bodies in buckets for key, body in bodies.items()]


def holding(rows):
    simulator = Simulator()
    simulator.source.store(Row(address, Lane("user", 0), body, None) for address, body in rows)
    return simulator


def without_index(rows):
    """What release 0.1.0 would have stored of them."""
    kinds = {table.kind for table in (MEMORIES, PLACES, PROFILES)}
    return [(at, re.sub(rb',"indexed":\d+', b"", body)) for at, body in rows if at[0] in kinds]


class WordVectors:
    """Takes a model's place where there are too many texts for one: the mean of a random vector
    for each word. Such vectors cluster far less than a real model's, so they are harder to find."""

    def __init__(self, name="words", dimensions=384):
        self.id, self._dimensions, self.texts = name, dimensions, 0
        self._word = lru_cache(None)(self._word)

    def __call__(self, texts):
        self.texts += len(texts)
        sums = np.array([sum(map(self._word, ["", *terms(text)])) for text in texts], np.float32)
        sums = sums.reshape(len(texts), self._dimensions)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def _word(self, word):
        rng = np.random.default_rng(zlib.crc32(f"{self.id} {word}".encode()))
        return rng.standard_normal(self._dimensions, np.float32)
